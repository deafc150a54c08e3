import signal

import pytest

VARIABLES = {"KILN_ENABLE": "torch"}
PROGRAM = "torch_models.py"
wide = pytest.mark.wide


@wide
def test_an_extension_outlives_a_killed_build_and_follows_its_headers(machine):
    program, host = f"{PROGRAM} extension", machine(KILN_REMOTE="")
    host.start(program, FAULT="kill").finish(-signal.SIGKILL)
    runs = [
        host.run(program),
        host.edit("answer.h", "42", "43").run(program),
        host.edit("answer.h", "43", "42").run(program),
    ]
    assert [(len(each.compiled), each.result) for each in runs] == [
        (1, ["result 42"]),
        (1, ["result 43"]),
        (0, ["result 42"]),
    ]
