"""Each source of credentials, against a mock."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clouds import Azurite
from faults import new_cache, warm_cache
from identity import Identity
from servers import PROGRAMS, SeaweedFS, until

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
    "google machine": ("gs", {"GCE_METADATA_HOST": "{address}"}, "", "metadata-flavor: Google"),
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
