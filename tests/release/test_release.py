"""What a release stored opens whole, and its programs run, as docs/stability.md promises."""

import json
import os
import shutil
from pathlib import Path

import pytest
from programs import SECRETS, compiled, interpreted, run
from support import BUILD, ROOT

HERE = Path(__file__).resolve().parent
RELEASES = sorted(each.parent.name for each in HERE.glob("*/program.py"))
SIGNED = [name for name, secret in SECRETS.items() if secret is not None]
assert RELEASES


def unpack(release, folder):
    run("tar", "--no-same-owner", "-xpzf", release / "recorded.tar.gz", "-C", folder)
    return folder


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return HERE / request.param


@pytest.fixture(scope="module", params=["its_headers", "todays_headers"])
def programs(request, release, tmp_path_factory):
    out = tmp_path_factory.mktemp("programs")
    root = unpack(release, out) if request.param == "its_headers" else ROOT
    return compiled(release, root / "include", BUILD / "lib", out) | interpreted(release)


@pytest.fixture
def stores(release, tmp_path):
    return unpack(release, tmp_path)


def entries(store):
    return {path.relative_to(store): path.read_bytes() for path in store.glob("*/*.kiln")}


def builds(programs, *arguments, secret=None):
    return {name: int(run(*program, *arguments, secret=secret)[0]) for name, program in programs.items()}


def kilncache(*arguments, secret=None):
    return json.loads(run(BUILD / "bin/kilncache", "--json", *arguments, secret=secret)[0])


@pytest.mark.parametrize("name", SECRETS)
def test_its_programs_build_nothing_and_change_no_entry(programs, stores, name):
    before = entries(stores / name)
    assert {"usage", "claims"} <= set(os.listdir(stores / name))
    assert builds(programs, stores / name, secret=SECRETS[name]) == dict.fromkeys(programs, 0)
    assert entries(stores / name) == before


def test_its_programs_are_warned_of_nothing(programs, stores):
    for program in programs.values():
        assert run(*program, stores / "unsigned") == ("0\n", "")


@pytest.mark.parametrize("name", SIGNED)
def test_a_secret_that_is_given_as_an_option_opens_its_store(programs, stores, name):
    assert builds(programs, stores / name, SECRETS[name]) == dict.fromkeys(programs, 0)


def test_its_store_takes_new_entries_under_the_names_that_the_release_gave_them(programs, stores):
    store = stores / "unsigned"
    names = set(entries(store))
    for shard in {name.parent for name in names}:
        shutil.rmtree(store / shard)
    assert sum(builds(programs, store).values()) == len(names)
    assert set(entries(store)) == names
    assert builds(programs, store) == dict.fromkeys(programs, 0)


@pytest.mark.parametrize("name", SIGNED)
def test_another_secret_opens_nothing(programs, stores, name):
    count = len(entries(stores / name))
    assert sum(builds(programs, stores / name, secret="barley").values()) == count


@pytest.mark.parametrize("name", SECRETS)
def test_the_command_finds_every_entry_sound(stores, name):
    before = entries(stores / name)
    assert kilncache("verify", "--repair", stores / name, secret=SECRETS[name])["sound"] == len(before) > 0
    assert entries(stores / name) == before


def test_code_with_its_headers_shares_entries_with_todays_in_one_process(release, tmp_path):
    build = os.environ.get("CXX", "c++"), "-std=c++17", HERE / "two_headers.cpp"
    link = f"-L{BUILD / 'lib'}", f"-Wl,-rpath,{BUILD / 'lib'}", "-lkilncache"
    old, program = tmp_path / "old.so", tmp_path / "program"
    run(*build, f"-I{unpack(release, tmp_path) / 'include'}", "-DAS_RELEASED", "-shared", "-fPIC", *link, "-o", old)
    run(*build, f"-I{ROOT / 'include'}", old, *link, "-o", program)
    run(program)
