"""kilncache run."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest
from operating import COMMAND

COMPILER = """
import os, kilncache
os.chdir("/")
cache = kilncache.Cache("toy", compat="1")
cache.attach_from_environment()
with cache.acquire("key") as ticket:
    if not ticket.hit:
        ticket.set_cost(90)
        ticket.publish(b"value")
cache.get("key"), kilncache.Cache("no store").get_or_create("key", bytes)
os._exit(0)
"""


def run(*arguments, **options):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, **options)


def test_it_sets_the_variables_and_leaves_the_commands_arguments_and_output_alone(tmp_path):
    show = 'echo "$KILN_ENABLE $KILN_STORE $KILN_REMOTE $KILN_MAX_SIZE $0"; exit 7'
    done = run("run", "--store", tmp_path, "--remote=/far", "--max-size=2 kB", "--", "sh", "-c", show, "--json")
    assert (done.returncode, done.stdout) == (7, f"all {tmp_path} /far 2000B --json\n")
    assert "nothing was compiled" in done.stderr


def test_it_sums_up_every_process(tmp_path):
    thrice = "sh", "-c", 'for n in 1 2 3; do "$0" -c "$1"; done', sys.executable, COMPILER
    summary = run("run", "--store", "relative", *thrice, cwd=tmp_path).stderr
    assert summary.startswith("kilncache: toy: 1 compiled, 2 loaded, 0 waited; ") and summary.endswith(" s saved\n")
    totals = json.loads(run("--json", "run", "--store", tmp_path / "relative", *thrice).stderr)["caches"]["toy"]
    assert (totals["compiled"], totals["loaded"], totals["saved_ns"]) == (0, 3, 90 * 10**9)


def test_a_signal_reaches_the_command_and_ends_both_alike():
    command = [COMMAND, "run", "sh", "-c", "echo up; exec sleep 1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.communicate(timeout=60)[1].startswith(b"kilncache: nothing was compiled")
    assert process.returncode == -signal.SIGTERM


FRAGILE = """
import os, signal, kilncache
load = lambda code: os.kill(os.getpid(), signal.SIGSEGV) if code == b"bad" else code
cache = kilncache.Cache("toy", compat="1", serialize=bytes, deserialize=load, max_entries=0)
cache.attach_from_environment()
for key in *range(25), 24, "last\\x1b":
    cache.get_or_create(key, lambda: os.environb.get(b"CODE", b"good") if isinstance(key, str) else b"good")
"""


@pytest.mark.parametrize(("start", "status"), [('exec "$@"', -signal.SIGSEGV), ('"$@"; exit $?', 128 + signal.SIGSEGV)])
def test_after_a_fault_it_names_the_loaded_entries_and_a_cure_that_works(tmp_path, monkeypatch, start, status):
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    store = tmp_path / "store"
    job = "run", "--store", store, "--", "sh", "-c", start, "sh", sys.executable, "-c", FRAGILE
    assert "died" not in run(*job, env=os.environ | {"CODE": "bad"}).stderr

    done = run(*job)
    head, last, *rest, more, cure = done.stderr[done.stderr.index("kilncache: the command") :].splitlines()
    assert done.returncode == status and "died of SIGSEGV. It had loaded 26 entries" in head
    assert "toy" in last and last.endswith(f"from {store}") and "\x1b" not in last
    assert "last" in run("show", store, last.split()[0]).stdout
    assert len(rest) == 19 and "6 more" in more and "KILN_MODE=refresh" in cure
    fault = json.loads("{" + run("--json", *job).stderr.partition("{")[2])["fault"]
    assert (fault["signal"], len(fault["entries"]), fault["entries"][0]["cache"]) == ("SIGSEGV", 26, "toy")
    assert not list(scratch.iterdir())

    assert [run(*job, env=os.environ | {"KILN_MODE": mode}).returncode for mode in ("refresh", "on")] == [0, 0]


def test_a_slip_is_refused_before_the_command_starts():
    for arguments, message in (
        (["--store=host:6379", "echo", "ran"], "without a scheme"),
        (["no-such"], "cannot run no-such"),
    ):
        done = run("run", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
