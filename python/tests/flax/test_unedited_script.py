"""A Flax training script that is not edited, with KILN_ENABLE=jax."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[3] / "benches/flax_train.py"


def run(folder, script, count=1, **variables):
    """The losses, and what the processes did in all."""
    (tally := folder / "tally").write_text("")
    environment = os.environ | {"KILN_STORE": str(folder / "store"), "KILN_TALLY": str(tally)} | variables
    command = [sys.executable, script, "1"]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    losses = {process.communicate()[0].split()[0] for process in processes}
    totals = collections.Counter()
    for line in map(json.loads, tally.read_text().splitlines()):
        totals.update({name: line.get(name, 0) for name in ("compiled", "loaded")})
    return losses, totals


def test_four_processes_compile_once_a_restart_not_at_all_and_an_edit_gives_its_own_result(tmp_path):
    (edited := tmp_path / SCRIPT.name).write_text(SCRIPT.read_text().replace("nn.gelu", "nn.relu"))
    # JAX's own cache spares the second of these most of its compiles.
    alone = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    expected, expected_after_edit = (run(tmp_path, script, **alone)[0] for script in (SCRIPT, edited))
    assert expected != expected_after_edit

    losses, together = run(tmp_path, SCRIPT, 4, KILN_ENABLE="jax")
    entries = json.loads(
        subprocess.check_output([Path(sys.executable).with_name("kilncache"), "ls", "--json", tmp_path / "store"])
    )
    assert losses == expected
    assert together["compiled"] == sum(entry["name"] == "jax" for entry in entries)
    assert together["loaded"] >= 3 * together["compiled"] > 30

    losses, restart = run(tmp_path, SCRIPT, KILN_ENABLE="jax")
    assert (losses, restart["compiled"]) == (expected, 0)

    losses, after_edit = run(tmp_path, edited, KILN_ENABLE="jax")
    assert losses == expected_after_edit
    assert 0 < after_edit["compiled"] < 5
