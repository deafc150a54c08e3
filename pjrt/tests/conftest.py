import contextlib
import json
import os
from collections import Counter

import pytest
from pjrt_clients import REAL, SPY, Client


@pytest.fixture
def start(tmp_path):
    def start(command, habits="", **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KILN_", "XLA_"))}
        defaults = {
            "KILN_PJRT_PLUGIN": SPY,
            "KILN_STORE": tmp_path / "store",
            "KILN_TALLY": tmp_path / "tally",
            "SPY_PLUGIN": REAL,
            "SPY_HABITS": habits,
        }
        environment = {name: str(value) for name, value in (inherited | defaults | variables).items()}
        client = stack.enter_context(Client(command, environment))
        stack.callback(client.kill)
        return client

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def tally(tmp_path):
    def totals():
        lines = map(json.loads, (tmp_path / "tally").read_text().splitlines())
        counts = ({name: line[name] for name in line if name not in ("cache", "entry")} for line in lines)
        return sum(map(Counter, counts), Counter())

    return totals
