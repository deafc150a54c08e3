"""A job's record: `run --record`, `report`, `--used-by` and `--no-compile`."""

import json
import os
import subprocess
import sys

import pytest
from operating import COMMAND

import kilncache

OPEN = """
import os, sys, kilncache
cache = kilncache.Cache("toy", compat=os.environ.get("COMPAT", "toycc 2.13 x86"), max_entries=0)
cache.attach_from_environment()
def need(function, rows=4, build=lambda: b"code"):
    return cache.get_or_create({"function": function, "inputs": (f"f32[{rows},128]",)}, build)
"""


@pytest.fixture
def job(tmp_path):
    def job(program, *options, store="store", **variables):
        words = "run", "--store", tmp_path / store, *options, "--", sys.executable, "-c", OPEN + program
        return command(*words, env=os.environ | variables)

    return job


def command(*words, **options):
    return subprocess.run([COMMAND, *words], capture_output=True, text=True, **options)


def as_json(*words):
    return json.loads(command("--json", *words).stdout)


def test_a_nested_build_and_builds_side_by_side_are_saved_once(job):
    program = """
def build(name, seconds):
    with cache.acquire(name) as ticket:
        if not ticket.hit:
            ticket.set_cost(seconds), ticket.publish(b"code")
build("inner", 600), build("beside", 900), build("outer", 1000)
"""
    job(program)
    figures = json.loads(job(program, "--json").stderr)["caches"]["toy"]
    assert (figures["loaded"], round(figures["saved_ns"] / 1e11)) == (3, 10)


def test_the_report_has_the_costliest_first_and_explains_each_compile_by_its_own_function(job, tmp_path):
    job("need('step'); [need(f'other{number}', 8) for number in range(2000)]")
    record, program = tmp_path / "record", "need('other0', 8); need('step', 8, lambda: need('inner'))"
    job(program, "--record", record)
    events = as_json("report", record)["events"]
    assert [each["ns"] for each in events] == sorted((each["ns"] for each in events), reverse=True)
    assert sorted((each["event"], each["detail"]) for each in events) == [
        ("compiled", ""),
        ("compiled", "inputs[0]: f32[4,128] -> f32[8,128]"),
        ("loaded", ""),
    ]
    assert '{function: "step", inputs: [f32[8,128]]}  (new: inputs[0]: f32[4,' in command("report", record).stdout

    job("need('step', 8)", "--record", record, COMPAT="toycc 2.15 x86")
    (event,) = as_json("report", record)["events"]
    assert (event["reason"], event["detail"]) == ("compat differs", "compat: toycc 2.13 -> 2.15")


def test_eight_processes_write_one_record_one_is_killed_and_labels_stay_text(job, tmp_path):
    label = '\x1b[2J\n{"cache":"forged","compiled":1,"entry":{}}\x9b</script>'
    program = f"""
import multiprocessing, signal
together = multiprocessing.get_context("fork").Barrier(8)
def die():
    with open(os.environ["KILN_RECORD"], "a") as record:
        record.write('{{"cache":"toy","compiled":1,"ent')
    os.kill(os.getpid(), signal.SIGKILL)
def work(rank):
    together.wait()
    for number in range(50):
        need({label!r}, rank * 100 + number, die if (rank, number) == (3, 25) else lambda: b"code")
ranks = [multiprocessing.get_context("fork").Process(target=work, args=(rank,)) for rank in range(8)]
[each.start() for each in ranks], [each.join() for each in ranks]
"""
    job(program, "--record", record := tmp_path / "record")
    report = as_json("report", record)
    assert {name: each["compiled"] for name, each in report["caches"].items()} == {"toy": 7 * 50 + 25}
    assert [each["event"] for each in report["events"]].count("unfinished") == 1

    text, trace = command("report", record).stdout, command("report", record, "--trace").stdout
    assert len(text.splitlines()) == 7 * 50 + 26 + 2 and not {"\x1b", "\x9b"} & {*text, *trace}
    slices = [each for each in json.loads(trace)["traceEvents"] if each["ph"] == "X"]
    assert (len(slices), len({each["pid"] for each in slices})) == (7 * 50 + 26, 8)
    assert all(each["ts"] >= 0 and "forged" in each["name"] for each in slices)


def test_a_record_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "record", "wb") as record:
        record.truncate((1 << 30) + 1)
    done = command("report", tmp_path / "record")
    assert done.returncode != 0 and "a record may have 1 GiB" in done.stderr


def test_used_by_ships_what_the_job_needs_and_nothing_else(job, tmp_path):
    program = """
need("loaded"), need("compiled")
cache.get_or_create("variant", lambda: kilncache.Build.current().depends_on_variable("FLAG") or b"code")
"""
    job(f"need('unused')\n{program.replace('compiled', 'loaded')}", FLAG="other")
    job(program, "--record", record := tmp_path / "record")
    assert as_json("copy", tmp_path / "store", tmp_path / "image", "--used-by", record)["copied"] == 3
    assert job(program, "--no-compile", store="image").returncode == 0
    assert job(program, "--no-compile", store="image", FLAG="other").returncode == 1
    for file in tmp_path / "missing", COMMAND:
        refused = command("clear", tmp_path / "store", "--used-by", file)
        assert refused.returncode == 2 and "--used-by" in refused.stderr


def test_a_name_and_a_compat_may_be_patterns(tmp_path):
    for name, compat in ("torch", "torch 2.13.0 [a]"), ("torch", "torch 2.15.0 [a]"), ("triton", "triton 3.9"):
        kilncache.Cache(name, compat=compat, store=tmp_path).put("key", b"value")
    counts = [
        len(as_json("ls", tmp_path, *words)) for words in (["--name=t*"], ["--name=t"], ["--compat=* 2.1?.0 [a]"])
    ]
    assert counts == [3, 0, 2]
    assert as_json("prune", tmp_path, "--compat", "torch 2.13*")["removed"] == 1


def test_no_compile_fails_the_job_at_its_first_compile_and_says_why(job):
    job("need('step')")
    done = job("need('step'); print('loaded'); need('step', 8, lambda: print('compiling'))", "--no-compile")
    assert (done.returncode, done.stdout) == (1, "loaded\n") and "WouldCompileError" in done.stderr
    assert done.stderr.endswith('of "toy" (new: inputs[0]: f32[4,128] -> f32[8,128])\n')

    swallowing = "try: need('step', 8)\nexcept Exception: pass"
    assert job(swallowing, "--no-compile").returncode == 1
    in_memory = (
        "kilncache.Cache().get_or_create(1, bytes); cache.get_or_create(1, bytes, memory_only=True); cache.get(2)"
    )
    assert job(in_memory, "--no-compile").returncode == 0


@pytest.mark.parametrize(("typed", "status"), [("1", 1), (' "Yes"\n', 1), ("ture", 1), ("OFF", 0), ("0", 0), (" ", 0)])
def test_the_variable_forbids_a_compile_unless_it_plainly_says_no(tmp_path, typed, status):
    variables = os.environ | {"KILN_NO_COMPILE": typed, "KILN_STORE": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", OPEN + "need('step')"], env=variables).returncode == status


def test_a_hint_is_swept_once_its_entry_is_gone(job, tmp_path):
    job("need('kept'), need('pruned'); cache.erase({'function': 'pruned', 'inputs': ('f32[4,128]',)})")
    for hint in (hints := list(tmp_path.rglob("*.hint"))):
        os.utime(hint, (0, 0))
    kilncache.Cache("another", compat="1", store=tmp_path / "store").clear(stores=True)
    assert (len(hints), len(list(tmp_path.rglob("*.hint")))) == (2, 1)
