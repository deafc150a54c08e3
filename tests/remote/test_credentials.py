"""Each source of credentials, against a mock."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clouds import Azurite
from faults import new_cache, warm_cache
from identity import EXPRESS_BUCKET, Identity
from servers import HOST, PROGRAMS, SeaweedFS, until

PROGRAM = "#!{python}\nimport urllib.request\nprint(urllib.request.urlopen('{url}/{name}').read().decode())"
ROLE = "arn:aws:iam::123456789012:role/builder"
AZURE_APP = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client", "AZURE_AUTHORITY_HOST": "{url}"}
GOOGLE_FILE = {"GOOGLE_APPLICATION_CREDENTIALS": "{file}", "HTTPS_PROXY": "{url}"}

# The scheme, the variables, the content of {file}, and what the request for credentials must have in it.
SOURCES = {
    "aws web identity": (
        "s3",
        {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "{file}", "AWS_ENDPOINT_URL_STS": "{url}"},
        "projected\n",
        "WebIdentityToken=projected",
    ),
    "aws role in a profile": (
        "s3",
        {"AWS_CONFIG_FILE": "{file}", "AWS_PROFILE": "ci", "HTTPS_PROXY": "{url}", "AWS_REGION": "us-east-1"},
        f"[profile ci]\nrole_arn={ROLE}\nsource_profile=me\n"
        "[profile me]\naws_access_key_id=ME\naws_secret_access_key=s",
        "Credential=ME/",
    ),
    "aws credential process": (
        "s3",
        {"AWS_CONFIG_FILE": "{file}"},
        "[default]\ncredential_process = helper",
        "/helper",
    ),
    "aws container": (
        "s3",
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "{url}/pod", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "{file}"},
        "pod-token",
        "authorization: pod-token",
    ),
    "aws instance": (
        "s3",
        {"AWS_EC2_METADATA_SERVICE_ENDPOINT": "{url}", "AWS_EC2_METADATA_DISABLED": "false"},
        "",
        "x-aws-ec2-metadata-token: role",
    ),
    "google machine": ("gs", {"GCE_METADATA_HOST": "{address}", "NO_GCE_CHECK": ""}, "", "metadata-flavor: Google"),
    "google service account": (
        "gs",
        GOOGLE_FILE,
        {"type": "service_account", "client_email": "ci@example.invalid", "private_key": "{key}"},
        "assertion=ey",
    ),
    "google user": (
        "gs",
        GOOGLE_FILE,
        {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "refresher"},
        "refresher",
    ),
    "google workload identity": (
        "gs",
        GOOGLE_FILE,
        {"type": "external_account", "audience": "pool", "subject_token_type": "jwt", "token_url": "{url}/sts"}
        | {"credential_source": {"file": "{file}", "format": {"type": "json", "subject_token_field_name": "audience"}}},
        "subject_token=pool",
    ),
    "azure managed identity": ("az", {"AZURE_IMDS_ENDPOINT": "{url}/identity"}, "", "metadata: true"),
    "azure container app": (
        "az",
        {"IDENTITY_ENDPOINT": "{url}/msi/token", "IDENTITY_HEADER": "sesame", "AZURE_CLIENT_ID": "client"},
        "",
        "?api-version=2019-08-01&resource=https%3A%2F%2Fstorage.azure.com%2F&client_id=client ",
    ),
    "azure ml": (
        "az",
        {"MSI_ENDPOINT": "{url}/MSI/auth", "MSI_SECRET": "sesame", "DEFAULT_IDENTITY_CLIENT_ID": "client"},
        "",
        "secret: sesame",
    ),
    "azure workload identity": ("az", AZURE_APP | {"AZURE_FEDERATED_TOKEN_FILE": "{file}"}, "projected", "=projected"),
    "azure client secret": ("az", AZURE_APP | {"AZURE_CLIENT_SECRET": "sesame"}, "", "client_secret=sesame"),
    "azure command": ("az", {"PATH": "{folder}/azure"}, "", "/az "),
}


@pytest.fixture
def identity(tmp_path):
    with Identity(tmp_path) as identity:
        yield identity


@pytest.fixture
def locate(identity, tmp_path, monkeypatch):
    """Makes one source the only one, and returns a location."""

    def locate(source):
        scheme, variables, content, _ = SOURCES[source]
        for path in (tmp_path / "helper", tmp_path / "azure/az"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(PROGRAM.format(python=sys.executable, url=identity.url, name=path.name))
            path.chmod(0o755)
        facts = {"url": identity.url, "address": identity.address, "file": tmp_path / "file", "folder": tmp_path}
        if "service account" in source:
            facts["key"] = subprocess.check_output([PROGRAMS / "openssl", "genrsa", "2048"], text=True)
        if isinstance(content, dict):
            content = json.dumps(content)
            for name, value in facts.items():
                content = content.replace(f"{{{name}}}", json.dumps(str(value))[1:-1])
        facts["file"].write_text(content)
        for name, value in ({"PATH": "{folder}"} | variables).items():
            monkeypatch.setenv(name, value.format(**facts))
        return f"{scheme}://bucket?endpoint={identity.url}&ca={identity.ca}"

    for name in SeaweedFS.environment | Azurite.environment:
        monkeypatch.delenv(name)
    return locate


@pytest.mark.parametrize("source", SOURCES)
def test_credentials_are_renewed_before_they_expire_and_after_they_are_revoked(identity, locate, source, capfd):
    # The library takes no token from Google that lasts under ten seconds.
    identity.lifetime = 15 if "service account" in source else 4
    cache = new_cache(locate(source))
    assert cache.get("key") is None and identity.used and SOURCES[source][3] in identity.asked[0]
    identity.lifetime = 3600
    until(lambda: cache.get("key") is None and len(set(identity.used)) == 2, seconds=30)
    assert (len(identity.asked), identity.refusals, cache.stats().store_errors) == (2, 0, 0)

    identity.revoke()
    until(lambda: cache.get("key") is None and len(set(identity.used)) == 3)
    assert "hunter2" not in capfd.readouterr().err + cache.report()
    urls = " ".join(text.split()[1] for text in identity.asked + identity.requests)
    assert not re.search("hunter2|projected|pod-token|refresher|sesame|assertion|subject_token", urls)


BROKERS = ["aws container", "aws web identity", "google machine", "azure container app", "azure ml"]


@pytest.mark.parametrize("source", ["aws container", "google machine"])
def test_a_broker_that_answers_after_five_seconds_gives_a_signed_first_request(identity, locate, source):
    identity.stall = threading.Event()
    threading.Timer(5.1, identity.stall.set).start()
    cache = new_cache(locate(source))
    assert (cache.get("key"), cache.stats().store_errors, len(identity.used), identity.refusals) == (None, 0, 1, 0)


@pytest.mark.parametrize("source", BROKERS)
def test_a_broker_that_is_not_ready_is_asked_again(identity, locate, source):
    identity.excuses = [503, 429]
    cache = new_cache(locate(source))
    assert (cache.get("key"), cache.stats().store_errors, len(identity.used), identity.refusals) == (None, 0, 1, 0)


def test_a_broker_that_is_not_up_leads_neither_to_an_anonymous_request_nor_to_the_nodes_role(
    identity, locate, monkeypatch, capfd
):
    location = locate("aws instance")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://{HOST}:1/pod")
    cache = new_cache(f"{location}&timeout=200ms")
    assert (cache.get("key"), cache.stats().store_errors, identity.asked, identity.requests) == (None, 1, [], [])
    assert "source of credentials did not answer in time (127.0.0.1: " in capfd.readouterr().err


def test_a_broker_that_has_no_identity_and_a_machine_without_a_broker_are_asked_once(identity, locate, monkeypatch):
    for number, (excuse, no_check) in enumerate([(404, ""), (503, "true")]):
        location, identity.excuses = locate("google machine"), [excuse] * 100
        monkeypatch.setenv("NO_GCE_CHECK", no_check)
        new_cache(location).get("key")
        # After the store's refusal it looks once more.
        assert (identity.refusals, len(identity.excuses)) == (number + 1, 98)


def test_a_directory_bucket_gets_a_session_and_is_listed_by_folders(identity, locate, monkeypatch):
    locate("aws container")
    monkeypatch.setenv("HTTPS_PROXY", identity.url)
    cache = new_cache(f"s3://{EXPRESS_BUCKET}/jit?ca={identity.ca}")
    assert cache.get("key") is None and not cache.erase("key")
    session, role = identity.used[0], next(iter(identity.expiries))
    assert f"Credential={role}/" in identity.asked[1] and "GET /?session " in identity.asked[1]
    assert all(f"x-amz-s3session-token: {session}" in text and "/s3express/" in text for text in identity.requests)
    cache.clear(stores=True)
    prefixes = re.findall(r"prefix=(\S*)", "".join(identity.requests))
    assert prefixes and all(each.endswith("%2F") for each in prefixes) and cache.stats().store_errors == 0
    with pytest.raises(ValueError, match="zone is not in eu-west-1"):
        new_cache(f"s3://{EXPRESS_BUCKET}?region=eu-west-1")


def test_a_source_that_stalls_keeps_to_the_deadline_and_strands_no_child(identity, locate, capfd):
    location, identity.stall = locate("aws container"), threading.Event()
    impatient, cache = new_cache(f"{location}&timeout=200ms"), new_cache(f"{location}&timeout=1h")
    assert (impatient.get("key"), impatient.stats().store_errors) == (None, 1)
    assert "source of credentials did not answer" in capfd.readouterr().err
    threading.Timer(0, lambda: (until(lambda: identity.stalled == 2), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        cache.get("key")

    with ThreadPoolExecutor() as pool:
        searching = pool.submit(cache.get, "key")
        until(lambda: identity.stalled == 3)
        if (child := os.fork()) == 0:
            os._exit(cache.get("other") or cache.stats().store_errors)
        identity.stall.set()
        assert (os.waitpid(child, 0)[1], searching.result(), len(identity.used)) == (0, None, 2)


def test_a_program_that_hangs_is_ended(identity, locate):
    location, identity.stall = locate("aws credential process"), threading.Event()
    cache = new_cache(f"{location}&timeout=500ms")
    assert (cache.get("key"), cache.stats().store_errors) == (None, 1)
    identity.stall.set()


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_refusal_without_credentials_says_where_to_put_them(identity, locate, scheme, capfd):
    locate("aws container" if scheme == "gs" else "google machine")
    new_cache(f"{scheme}://bucket?endpoint={identity.url}").get("key")
    assert "answered 401, and no credentials were found" in capfd.readouterr().err


@pytest.mark.parametrize("form", ["sas", "connection string"])
def test_azure_takes_a_sas_token_or_a_connection_string(azurite, prefix, monkeypatch, form):
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    monkeypatch.setenv("PATH", os.devnull)
    if form == "sas":
        monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"?{azurite.sas}")
        warm_cache(azurite.location(prefix))
    else:
        text = f"AccountName={azurite.account};AccountKey={azurite.key};BlobEndpoint={azurite.endpoint};"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f'"{text}"')
        warm_cache(f"az://{azurite.bucket}/{prefix}")
