"""What kilncache.jax does inside one process."""

import inspect
import os
import re
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from jax._src import compilation_cache, compiler
from jax.experimental.xla_metadata import set_xla_metadata
from jax_in_process import HOOKED, counts, run, untouched_jax
from jax_support import COMPILE, GARBAGE, STORES_CALLBACKS, VERSION, call_back

import kilncache
import kilncache.jax
from kilncache.jax import _adapter, _preload

pytestmark = pytest.mark.usefixtures(untouched_jax.__name__)


def snapshot():
    return [getattr(module, name, None) for module, name in HOOKED], dict(jax.config.values)


def store_an_entry_that_does_not_load(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(compilation_cache, "combine_executable_and_time", lambda *_: GARBAGE)
        kilncache.jax.enable(store)
        run()


def out_of_memory(*_):
    raise MemoryError("in XLA")


def stored(store):
    return {file: file.read_bytes() for file in store.rglob("*.kiln")}


def test_the_jax_under_test_is_the_one_that_was_asked_for():
    assert jax.__version__ == jaxlib.__version__ == os.environ.get("KILN_TEST_JAX_VERSION", jax.__version__)


def test_it_can_be_enabled_after_arrays_were_made(tmp_path):
    array = jnp.arange(4.0) + 1
    cache = kilncache.jax.enable(tmp_path)
    assert jax.jit(jnp.sum)(array).item() == 10
    assert counts(cache) == (1, 0, 0)


def test_it_takes_over_from_jax_s_own_cache(tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "jax"))
    try:
        run()
        files = list((tmp_path / "jax").iterdir())
        cache = kilncache.jax.enable(tmp_path / "kiln")
        run()
        assert files and list((tmp_path / "jax").iterdir()) == files
        assert counts(cache) == (1, 0, 0)
    finally:
        compilation_cache.reset_cache()


def test_enabling_again_changes_the_store(tmp_path):
    first, second = kilncache.jax.enable(tmp_path / "first"), kilncache.jax.enable(tmp_path / "second")
    run()
    assert (counts(first), counts(second)) == ((0, 0, 0), (1, 0, 0))


def test_jax_never_learns_the_location(tmp_path):
    kilncache.jax.enable(f"file://{tmp_path}")
    run()
    assert list(tmp_path.rglob("*.kiln"))
    assert tmp_path.name not in repr(jax.config.values)


@pytest.mark.parametrize("read_only", [False, True])
def test_an_entry_that_jax_cannot_load_is_rejected(tmp_path, monkeypatch, read_only):
    store_an_entry_that_does_not_load(tmp_path, monkeypatch)
    cache = kilncache.jax.enable(kilncache.Store(tmp_path, read_only=read_only))
    with pytest.warns(UserWarning, match="Error reading persistent compilation cache") as caught:
        run()
    assert len(caught) == 1
    assert counts(cache) == (0 if read_only else 1, 0, 1)
    if not read_only:
        cache = kilncache.jax.enable(tmp_path)
        run()
        assert counts(cache) == (0, 1, 0)


def test_an_entry_is_rejected_also_when_jax_raises_cache_errors(tmp_path, monkeypatch):
    store_an_entry_that_does_not_load(tmp_path, monkeypatch)
    jax.config.update("jax_raise_persistent_cache_errors", True)
    cache = kilncache.jax.enable(tmp_path)
    with pytest.raises(jax.errors.JaxRuntimeError):
        run()
    run()
    assert counts(cache) == (1, 0, 1)


@pytest.mark.filterwarnings("ignore:Error reading persistent compilation cache")
@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("then", ["raises", "cannot compile", "stores nothing"])
def test_a_reader_that_is_out_of_memory_leaves_the_entry_to_the_others(tmp_path, monkeypatch, in_memory, then):
    kilncache.jax.enable(tmp_path)
    run()
    before = stored(tmp_path)
    if not in_memory:
        kilncache.jax.enable(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(compilation_cache, "decompress_executable", out_of_memory)
        if then == "stores nothing":
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 10**9)
            run()
        else:
            if then == "raises":
                jax.config.update("jax_raise_persistent_cache_errors", True)
            else:
                patch.setattr(compiler, COMPILE, out_of_memory)
            with pytest.raises(MemoryError):
                run()
    assert before and stored(tmp_path) == before
    cache = kilncache.jax.enable(tmp_path)
    run()
    assert counts(cache) == (0, 1, 0)


def test_an_interrupted_load_leaves_the_entry_and_frees_the_key(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    kilncache.jax.enable(tmp_path)
    run()
    cache = kilncache.jax.enable(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(compilation_cache, "decompress_executable", interrupt)
        run()
    run()
    assert counts(cache) == (0, 1, 0)


def test_an_entry_that_does_not_load_is_replaced_also_after_a_profile_guided_probe_read_it(tmp_path, monkeypatch):
    def probe_first(call):
        assert compiler._is_executable_in_cache(call.arguments["backend"], call.arguments["cache_key"])
        return call.proceed()

    store_an_entry_that_does_not_load(tmp_path, monkeypatch)
    kilncache.jax.enable(tmp_path)
    _adapter.replace(compiler, "_cache_read", probe_first)
    with pytest.warns(UserWarning, match="Error reading persistent compilation cache"):
        run()
    cache = kilncache.jax.enable(tmp_path)
    run()
    assert counts(cache) == (0, 1, 0)


def test_a_failed_compile_keeps_its_exception_and_frees_the_key(tmp_path, monkeypatch):
    cache = kilncache.jax.enable(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="in XLA"):
        patch.setattr(compiler, COMPILE, out_of_memory)
        run()
    run()
    assert counts(cache) == (1, 0, 0)


def test_a_failed_write_is_only_a_warning(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(compilation_cache, "compress_executable", lambda _: 1 / 0)
    kilncache.jax.enable(tmp_path)
    run()
    assert re.search("kilncache: warning: cannot store .*ZeroDivisionError", capfd.readouterr().err)


@pytest.mark.parametrize(
    "flag",
    [
        "jax_persistent_cache_min_compile_time_secs",
        "jax_persistent_cache_min_entry_size_bytes",
    ],
)
def test_what_jax_finds_too_small_is_not_stored_and_frees_the_key(tmp_path, flag):
    cache = kilncache.jax.enable(tmp_path)
    jax.config.update(flag, 10**9)
    run()
    assert counts(cache) == (0, 0, 0)
    jax.config.update(flag, 0)
    run()
    assert counts(cache) == (1, 0, 0)


def test_a_program_runs_its_own_host_callbacks_and_is_claimed_and_stored_only_if_jax_can_load_it(tmp_path):
    cache = kilncache.jax.enable(tmp_path)
    assert (call_back(2), call_back(5)) == ([6, 4], [30, 25])
    stats = cache.stats()
    assert (stats.misses, stats.store_writes, stats.hits) == ((1, 1, 1) if STORES_CALLBACKS else (2, 0, 0))


def test_a_new_parameter_of_a_function_that_is_only_wrapped_reaches_it(tmp_path, monkeypatch):
    own, seen = compiler.compile_or_get_cached, []

    def newer(*args, novelty):
        seen.append(novelty)
        # Under the names that `enable` looks for.
        assert compiler._cache_read and compiler._compile_and_write_cache
        return own(*args)

    signature = inspect.signature(own)
    novelty = inspect.Parameter("novelty", inspect.Parameter.KEYWORD_ONLY)
    newer.__signature__ = signature.replace(parameters=[*signature.parameters.values(), novelty])
    monkeypatch.setattr(compiler, "compile_or_get_cached", newer)
    cache = kilncache.jax.enable(tmp_path)
    hooked = compiler.compile_or_get_cached
    monkeypatch.setattr(compiler, "compile_or_get_cached", lambda *args: hooked(*args, novelty=1))
    run()
    assert (seen, counts(cache)) == ([1], (1, 0, 0))


def test_jax_s_size_limit_is_the_budget(tmp_path):
    kilncache.jax.enable(tmp_path)
    run()
    (entry,) = tmp_path.rglob("*.kiln")
    budget = entry.stat().st_size * 3 // 2
    jax.config.update("jax_compilation_cache_max_size", budget)
    cache = kilncache.jax.enable(tmp_path)
    run(lambda x: x + 4)
    assert counts(cache) == (1, 0, 0)
    assert 0 < sum(file.stat().st_size for file in tmp_path.rglob("*.kiln")) <= budget


@pytest.mark.parametrize(
    ("module", "name", "replacement", "message"),
    [
        (compiler, "_cache_write", None, "has no function jax._src.compiler._cache_write"),
        (compiler, "_cache_read", lambda key: None, r"_cache_read takes \(key\), without cache_key"),
        (
            compiler,
            "_cache_write",
            lambda cache_key, compile_time_secs, module_name, backend, executable, is_portable: None,
            "is_portable is new",
        ),
        (
            compilation_cache,
            "get_executable_and_time",
            lambda cache_key, compile_options, backend, executable_devices: None,
            "does not call _get_cache",
        ),
    ],
)
def test_other_internals_are_a_clear_error_and_nothing_changes(
    tmp_path, monkeypatch, module, name, replacement, message
):
    if replacement is None:
        monkeypatch.delattr(module, name)
    else:
        monkeypatch.setattr(module, name, replacement)
    before = snapshot()
    with pytest.raises(kilncache.UnsupportedError, match=message) as caught:
        kilncache.jax.enable(tmp_path / "store")
    advice = re.search(r"Install 'jax>=(.+),<=(.+?)'", str(caught.value))
    oldest, newest = (tuple(map(int, version.split("."))) for version in advice.groups())
    assert oldest <= VERSION <= newest
    assert snapshot() == before
    assert not list(tmp_path.iterdir())


def test_a_malformed_location_changes_nothing():
    before = snapshot()
    with pytest.raises(ValueError, match="scheme"):
        kilncache.jax.enable("unknown://cache")
    assert snapshot() == before


def test_a_miss_names_the_function_and_what_changed(tmp_path):
    def double(x):
        return x * 2

    kilncache.jax.enable(tmp_path)
    jax.jit(double)(np.ones((8, 4), np.float32))
    jax.jit(jnp.negative)(np.ones((16, 4), np.float32))
    events = []
    kilncache.jax.enable(tmp_path).on_event(events.append)
    jax.jit(double)(np.ones((16, 4), np.float32))
    (event,) = events
    assert '{function: "jit_double"' in event.message
    assert event.detail == "inputs[0]: f32[8,4] -> f32[16,4]; parts.computation: changed"


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize("release", ["0.1.0", "0.1.1"])
def test_an_entry_under_the_key_of_a_release_is_found_unless_it_is_for_the_cpu(
    tmp_path, monkeypatch, release, platform
):
    look, open_entries = _adapter.Compilation.load_or_claim, _adapter.Entries.open

    def open_released(self, name, _, location, **__):
        return open_entries(self, name, f"jax {jax.__version__} {kilncache.compat_cpu()}", location)

    def look_as_released(self, key, load, released):
        parts = {name: part for name, part in key["parts"].items() if name not in ("cores", "host")}
        by_parts = {"function": key["function"], "inputs": {"0": "tensor<f32>"}, "parts": parts}
        return look(self, released[-1] if release == "0.1.0" and released else by_parts, load, [])

    monkeypatch.setattr(_adapter, "_platform", lambda _: platform)
    with monkeypatch.context() as patch:
        patch.setattr(_adapter.Entries, "open", open_released)
        patch.setattr(_adapter.Compilation, "load_or_claim", look_as_released)
        kilncache.jax.enable(tmp_path)
        run()
    compiles, compile_and_load = [], getattr(compiler, COMPILE)
    monkeypatch.setattr(compiler, COMPILE, lambda *args: compiles.append(1) or compile_and_load(*args))
    for _ in range(2):
        cache = kilncache.jax.enable(tmp_path)
        run()
    assert (len(compiles), counts(cache)) == (platform == "cpu", (0, 1, 0))


@pytest.mark.parametrize(
    ("platform", "has_host_code", "is_shared"), [("gpu", False, True), ("gpu", True, False), ("cpu", False, False)]
)
def test_machines_with_different_cpus_share_what_has_no_host_code(
    tmp_path, monkeypatch, platform, has_host_code, is_shared
):
    def function(x):
        with set_xla_metadata(**{"_xla_compute_type": "host"} if has_host_code else {}):
            return x * 2 + 1

    monkeypatch.setattr(_adapter, "_platform", lambda _: platform)
    for cpu in "one", "another":
        monkeypatch.setattr(_adapter, "compat_cpu", lambda cpu=cpu: cpu)
        cache = kilncache.jax.enable(tmp_path)
        run(function)
    assert counts(cache) == ((0, 1, 0) if is_shared else (1, 0, 0))


def test_whoever_asks_for_a_dump_gets_one_also_from_a_warm_store(tmp_path):
    kilncache.jax.enable(tmp_path / "store")
    for options in {}, {"xla_dump_to": str(tmp_path / "dump")}:
        jax.jit(lambda x: x * 2, compiler_options=options)(np.float32(3))
    assert list((tmp_path / "dump").glob("*lambda*"))


@pytest.mark.parametrize(("before", "variable", "writes"), [(1.0, None, 1), (1.0, "1", 0), (5.0, None, 0)])
def test_short_compiles_are_stored_unless_the_user_has_set_a_threshold(tmp_path, monkeypatch, before, variable, writes):
    jax.config.update("jax_persistent_cache_min_compile_time_secs", before)
    if variable:
        monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", variable)
    monkeypatch.setattr(compiler, "time", SimpleNamespace(monotonic=lambda: 0.0))
    cache = kilncache.jax.enable(tmp_path)
    run()
    assert cache.stats().store_writes == writes


def next_run(store):
    """Ends the run of the last `enable`, and begins another whose guesses are loaded."""
    _adapter._hooks.settings.preloader._end()
    kilncache.jax.enable(store)
    preloader = _adapter._hooks.settings.preloader
    preloader.start(jax.devices()[0].client)
    while not any(guess.done() for guess in list(preloader._guesses.values())):
        assert preloader._thread.is_alive()
    return preloader


def test_a_guess_is_loaded_ahead_and_serves_only_its_own_key(tmp_path, monkeypatch):
    monkeypatch.setattr(_preload, "_LEAST_SECONDS", 0)
    kilncache.jax.enable(tmp_path)
    run()
    preloader = next_run(tmp_path)
    assert jax.jit(lambda x: x * 2 + 2)(np.float32(3)).item() == 8
    assert len(preloader._guesses) == 1
    monkeypatch.setattr(compilation_cache, "decompress_executable", pytest.fail)
    run()
    assert not preloader._guesses


def test_scripts_of_one_name_keep_their_own_lists_wherever_they_lie(tmp_path, monkeypatch):
    def become(folder, text):
        (script := tmp_path / folder / "train.py").parent.mkdir()
        script.write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script)))

    monkeypatch.setattr(_preload, "_LEAST_SECONDS", 0)
    lists = []
    for team, function in ("one", lambda x: x + 4), ("another", lambda x: 10 - x):
        become(team, team)
        kilncache.jax.enable(tmp_path / "store")
        run(function)
        (preloader := _adapter._hooks.settings.preloader)._end()
        lists.append(list(preloader._used))
    become("elsewhere", "one")
    assert list(next_run(tmp_path / "store")._guesses) == lists[0] != lists[1]


def test_guesses_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(_preload, "_LEAST_SECONDS", 0)
    kilncache.jax.enable(tmp_path)
    for function in lambda x: x + 4, lambda x: 10 - x, lambda x: x * 3 - 2:
        run(function)
    monkeypatch.setattr(_preload, "_MOST_BYTES", max(map(len, stored(tmp_path).values())))
    loads = []
    monkeypatch.setattr(_adapter, "_load_guess", lambda *arguments: loads.append(arguments))
    next_run(tmp_path)._end()
    assert len(loads) == 1
