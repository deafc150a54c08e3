"""What only an S3 location has."""

from urllib.parse import quote

import pytest
from peers import new_cache
from servers import SeaweedFS

from kilncache import Reason

KEYS = f"aws_access_key_id = {SeaweedFS.key}\naws_secret_access_key={SeaweedFS.secret}\n"
WRONG_KEYS = "aws_access_key_id = nobody\naws_secret_access_key = mistaken\n"


@pytest.fixture
def location(seaweedfs, prefix):
    """Has one entry."""
    new_cache(seaweedfs.location(prefix)).put("key", b"value")
    return seaweedfs.location(prefix)


@pytest.fixture
def files(location, tmp_path, monkeypatch):
    """The folder of the shared files, with no variable in their way."""
    for name in [*SeaweedFS.environment, "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def hits(location):
    return new_cache(location).get("key") == b"value"


def is_skipped(location):
    cache, events = new_cache(location), []
    cache.on_event(events.append)
    return cache.get_or_create("key", lambda: b"built") == b"built" and events[0].reason == Reason.STORE_UNAVAILABLE


def test_the_default_profile_is_read_from_the_home_directory(location, files):
    assert is_skipped(location)
    (files / "credentials").write_text(f"[default]\n{KEYS}# aws_access_key_id = old\n[other]\n{WRONG_KEYS}")
    assert hits(location)


def test_variables_name_the_profile_and_the_file(location, files, monkeypatch):
    (files / "elsewhere").write_text(f"[ci]\n{KEYS}\n[default]\n{WRONG_KEYS}", newline="\r\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(files / "elsewhere"))
    assert is_skipped(location)
    monkeypatch.setenv("AWS_PROFILE", "ci")
    assert hits(location)


def test_variables_come_before_the_credentials_file_and_that_before_the_config_file(location, files, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "ci")
    (files / "config").write_text(f"[profile ci]\n{KEYS}")
    assert hits(location)
    (files / "credentials").write_text(f"[ci]\n{WRONG_KEYS}")
    assert is_skipped(location)
    for name, value in SeaweedFS.environment.items():
        monkeypatch.setenv(name, value)
    assert hits(location)


def test_a_session_token_is_not_mixed_with_the_keys_of_another_file(location, files):
    (files / "config").write_text(f"[default]\n{WRONG_KEYS}aws_session_token = stale\n")
    (files / "credentials").write_text(f"[default]\n{KEYS}")
    assert hits(location)


def test_keys_that_were_rotated_in_the_file_are_taken_up(location, files):
    (files / "credentials").write_text(f"[default]\n{WRONG_KEYS}")
    cache = new_cache(location)
    assert cache.get("key") is None
    (files / "credentials").write_text(f"[default]\n{KEYS}")
    assert cache.get("key") == b"value"


def test_a_private_authority_is_named_in_the_location_or_a_variable(seaweedfs, location, monkeypatch):
    secure = location.replace(seaweedfs.endpoint, seaweedfs.tls_endpoint)
    assert is_skipped(secure)
    assert hits(f"{secure}&ca={seaweedfs.ca}")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(seaweedfs.ca))
    assert hits(secure)


@pytest.mark.parametrize("variable", SeaweedFS.environment)
def test_a_wrong_key_is_reported_without_being_shown(location, variable, monkeypatch, capfd):
    monkeypatch.setenv(variable, "mistaken")
    assert is_skipped(location)
    warnings = capfd.readouterr().err
    assert "403" in warnings and "mistaken" not in warnings


def test_a_missing_bucket_is_reported_and_not_taken_for_a_miss(seaweedfs, capfd):
    assert is_skipped(f"s3://no-such-bucket?endpoint={seaweedfs.endpoint}")
    assert "NoSuchBucket" in capfd.readouterr().err


@pytest.mark.parametrize("folder", ["a/b", "a b+c", "é=&~", "100%", "a%20b", "a?b#c", "a:b"])
def test_any_prefix_is_signed_written_and_listed_as_it_is(seaweedfs, prefix, folder):
    location = seaweedfs.location(quote(f"{folder}/{prefix}"))
    new_cache(location).get_or_create("key", lambda: b"value")
    assert hits(location)
    assert seaweedfs.request("GET", quote(f"{folder}/{prefix}/"))
    new_cache(location).clear(stores=True)
    assert not hits(location)


def test_clear_spares_a_store_under_its_prefix_and_foreign_objects(seaweedfs, location, prefix):
    inner = seaweedfs.location(f"{prefix}/inner")
    new_cache(inner).put("key", b"value")
    seaweedfs.request("PUT", f"{prefix}/notes.kiln", b"notes")
    new_cache(location).clear(stores=True)
    assert (hits(location), hits(inner), seaweedfs.request("GET", f"{prefix}/notes.kiln")) == (False, True, b"notes")
