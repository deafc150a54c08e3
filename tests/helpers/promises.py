"""What every adapter must do. A subclass names a program that compiles little, and perhaps a larger one."""

import signal
import socket

import pytest


def together(runs):
    for run in runs:
        run.await_line("ready")
    for run in runs:
        run.go()
    return [run.finish() for run in runs]


class Promises:
    small = large = None
    variables_of_small = {}

    @pytest.fixture
    def new(self, machine):
        return lambda **variables: machine(**self.variables_of_small | variables)

    @pytest.fixture
    def alone(self, new):
        if "_alone" not in vars(type(self)):
            type(self)._alone = new(KILN_ENABLE="").run(self.small)
        assert self._alone.compiled and self._alone.result
        return self._alone

    def test_three_machines_compile_each_thing_once_and_a_fourth_nothing(self, machine):
        program = self.large or self.small
        alone, writers = machine(KILN_ENABLE="").run(program), [machine() for _ in range(3)]
        three = together([each.start(program) for each in writers])
        for each in writers:
            each.vanish()
        fourth = machine().run(program)
        assert sorted(line for each in three for line in each.compiled) == sorted(alone.compiled) != []
        assert fourth.compiled == fourth.header == []
        assert [(each.result, each.warnings) for each in (*three, fourth)] == [(alone.result, [])] * 4

    def test_after_a_compile_that_is_killed_raises_or_is_interrupted_the_next_process_builds(self, new, alone):
        host = new(KILN_REMOTE="")
        assert host.start(self.small, FAULT="kill").finish(-signal.SIGKILL).compiled
        for fault in ("raise", "interrupt"):
            (failing := host.start(self.small, FAULT=fault)).go()
            failing.await_line("failed")
        assert host.run(self.small).result == alone.result

    def test_an_entry_that_does_not_load_is_compiled_again_and_replaced(self, new, alone):
        new().run(self.small, FAULT="garbage")
        first, second = new().run(self.small), new().run(self.small)
        assert (first.compiled, second.compiled) == (alone.compiled, [])
        assert first.result == second.result == alone.result

    def test_an_unknown_version_runs_on_its_own_cache_with_one_warning(self, new, alone):
        done = (host := new()).run(self.small, FAULT="drift")
        assert (done.compiled, done.result) == (alone.compiled, alone.result)
        assert ["runs on its own cache" in line for line in done.warnings] == [True]
        assert not list(host.home.rglob("*.kiln"))
        assert "cannot guard" in host.start(self.small, FAULT="drift", KILN_NO_COMPILE=1).finish(1).log

    def test_with_stores_that_are_full_silent_and_gone_the_results_are_the_same(self, new, alone):
        with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as gone:
            gone.bind(("127.0.0.1", 0))
            remote = " ".join(f"redis://127.0.0.1:{each.getsockname()[1]}?timeout=100ms" for each in (silent, gone))
            done = new(KILN_MAX_SIZE="1B", KILN_REMOTE=remote).run(self.small)
        assert (done.compiled, done.result) == (alone.compiled, alone.result)
        assert done.warnings and "its own cache" not in done.log
