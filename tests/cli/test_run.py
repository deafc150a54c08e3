"""kilncache run."""

import json
import signal
import subprocess
import sys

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
    assert (done.returncode, done.stdout) == (7, f"jax,torch,triton,numba {tmp_path} /far 2000B --json\n")
    assert "nothing was compiled" in done.stderr


def test_it_sums_up_every_process(tmp_path):
    thrice = "sh", "-c", 'for n in 1 2 3; do "$0" -c "$1"; done', sys.executable, COMPILER
    summary = run("run", "--store", "relative", *thrice, cwd=tmp_path).stderr
    assert summary.startswith("kilncache: toy: 1 compiled, 2 loaded, 0 waited; 1") and summary.endswith(" s saved\n")
    totals = json.loads(run("--json", "run", "--store", tmp_path / "relative", *thrice).stderr)["caches"]["toy"]
    assert (totals["compiled"], totals["loaded"], totals["saved_ns"]) == (0, 3, 270 * 10**9)


def test_a_signal_reaches_the_command_and_ends_both_alike():
    command = [COMMAND, "run", "sh", "-c", "echo up; exec sleep 1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"kilncache:" in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM


def test_a_slip_is_refused_before_the_command_starts():
    for arguments, message in (
        (["--store=host:6379", "echo", "ran"], "without a scheme"),
        (["no-such"], "cannot run no-such"),
    ):
        done = run("run", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
