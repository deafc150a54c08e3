"""What only an S3 endpoint answers."""

import os

import pytest
from faults import VALUE, assert_recovers, new_cache, warm_cache
from proxy import Proxy, s3_error
from servers import make_certificates, until


@pytest.fixture
def proxy(seaweedfs):
    with Proxy(seaweedfs) as proxy:
        yield proxy


def is_conditional(request):
    return any(name.startswith("if-") for name in request.headers)


def test_a_403_to_writes_is_not_retried_and_leaves_reads_working(proxy, prefix):
    cache = warm_cache(proxy.location(prefix))
    proxy.requests.clear()
    proxy.answer = lambda request: s3_error(403, "AccessDenied") if request.method == "PUT" else None
    assert cache.get_or_create("other", lambda: VALUE) == VALUE
    assert ["/leases/" in request.path for request in proxy.requests if request.method == "PUT"] == [True, False]
    assert cache.stats().store_errors > 0
    assert cache.get("key") == VALUE
    proxy.heal()
    assert_recovers(cache)


def test_a_conditional_write_that_meets_a_409_is_retried(proxy, seaweedfs, prefix):
    refused = set()

    def conflict_once(request):
        if is_conditional(request) and (step := (request.method, request.path, *request.headers)) not in refused:
            refused.add(step)
            return s3_error(409, "ConditionalRequestConflict")

    proxy.answer = conflict_once
    cache = new_cache(proxy.location(prefix))
    assert cache.get_or_create("key", lambda: VALUE) == cache.get("key") == VALUE
    until(lambda: len(seaweedfs.objects(prefix)) == 1)
    assert len(refused) == 3, "taking the lease, the entry, and deleting the lease"
    assert cache.stats().store_errors == 0


def refuses(request):
    return s3_error(501, "NotImplemented") if is_conditional(request) else None


def ignores(request):
    request.data = request.data.replace(b"\r\nif-", b"\r\nx-ignored-if-", 1)


@pytest.mark.parametrize("endpoint", [refuses, ignores])
def test_an_endpoint_without_conditional_writes_still_caches(proxy, seaweedfs, prefix, endpoint):
    proxy.answer = endpoint
    cache = new_cache(proxy.location(prefix))
    assert cache.get_or_create("key", lambda: VALUE) == cache.get("key") == VALUE
    assert cache.stats().store_errors == 0
    assert cache.erase("key")
    until(lambda: not seaweedfs.objects(prefix))


@pytest.mark.parametrize("code", ["NoSuchBucket", ""])
def test_an_endpoint_that_answers_404_to_everything_is_an_error_and_is_not_waited_on(proxy, prefix, code):
    proxy.answer = lambda request: s3_error(404, code)
    cache = new_cache(proxy.location(prefix), peer_wait=1)
    assert cache.get_or_create("key", lambda: VALUE) == VALUE
    assert cache.stats().peer_waits == 0
    assert cache.stats().store_errors > 0


@pytest.mark.parametrize("status", [301, 307, 400])
def test_the_region_that_an_answer_names_is_used_from_then_on(proxy, prefix, status):
    def redirect(request):
        if "/eu-west-1/" not in request.headers["authorization"]:
            elsewhere = f"Location: http://{request.headers['host']}/elsewhere"
            return s3_error(status, "PermanentRedirect", "x-amz-bucket-region: eu-west-1", elsewhere)

    proxy.answer = redirect
    warm_cache(proxy.location(prefix))
    assert sum(redirect(request) is not None for request in proxy.requests) == 1
    assert not any("elsewhere" in request.path for request in proxy.requests)


def test_a_session_token_goes_with_every_request_and_into_no_url(proxy, prefix, monkeypatch):
    """SeaweedFS takes only tokens of its own, so the proxy answers."""
    monkeypatch.setenv("AWS_SESSION_TOKEN", token := "session/token+with=signs")
    stored = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: 0\r\n\r\n'
    proxy.answer = lambda request: s3_error(404, "NoSuchKey") if request.method == "GET" else stored
    cache = new_cache(proxy.location(prefix))
    cache.get_or_create("key", lambda: VALUE)
    proxy.answer = lambda request: stored
    cache.erase("key")
    assert {request.method for request in proxy.requests} == {"GET", "PUT", "DELETE"}
    assert {request.headers["x-amz-security-token"] for request in proxy.requests} == {token}
    assert not any(request.query for request in proxy.requests)


def test_tls_trusts_the_private_authority_that_is_named_and_no_other(seaweedfs, prefix, tmp_path):
    location = seaweedfs.location(prefix).replace(seaweedfs.endpoint, seaweedfs.tls_endpoint)
    warm_cache(f"{location}&ca={seaweedfs.ca}")
    for setting in ("", f"&ca={make_certificates(tmp_path)}", f"&ca={tmp_path}/absent.pem"):
        cache = new_cache(location + setting)
        assert cache.get("key") is None
        assert cache.stats().store_errors > 0


@pytest.mark.parametrize(
    ("settings", "method"), [("sse=aes256", "AES256"), ("sse_kms_key_id=jit", "aws:kms"), ("sse=KMS", "aws:kms")]
)
def test_a_bucket_that_demands_encryption_and_a_payer_gets_signed_headers(minio, prefix, settings, method):
    def enforce(request):
        signed = request.headers["authorization"].partition("SignedHeaders=")[2]
        is_new = (request.method == "PUT" and not request.query) or "uploads" in request.query
        is_encrypted = request.headers.get("x-amz-server-side-encryption") == method and "encryption" in signed
        return None if "x-amz-request-payer" in signed and is_new == is_encrypted else s3_error(403, "AccessDenied")

    values = {"small": VALUE, "in parts": os.urandom(17 << 20)}
    with Proxy(minio) as proxy:
        proxy.answer = enforce
        writer, reader = (new_cache(f"{proxy.location(prefix)}&{settings}&requester_pays=yes") for _ in range(2))
        for key, value in values.items():
            writer.get_or_create(key, lambda value=value: value)
        assert {key: reader.get(key) for key in values} == values and writer.stats().store_errors == 0
        assert any("uploadId" in request.query for request in proxy.requests)
    with pytest.raises(ValueError, match="takes no key"):
        new_cache(f"{minio.location()}&sse=AES256&sse_kms_key_id=jit")
