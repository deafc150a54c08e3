"""The package as a guest of the interpreter: imports, and the GIL."""

import sysconfig

import pytest
from support import run_python


@pytest.mark.parametrize("keep", ["old = kilncache", "old = None"])
def test_the_package_can_be_imported_again(keep):
    code = f"""
        import gc, pickle, sys, kilncache
        cache = kilncache.Cache()
        cache.put([int], "kept")
        {keep}
        for _ in range(3):
            for name in [name for name in sys.modules if name.startswith("kilncache")]:
                del sys.modules[name]
            del kilncache
            gc.collect()
            assert cache.get([int]) == "kept"
            import kilncache
            assert kilncache.cached(lambda part: part)([cache]) == [cache]
            assert isinstance(kilncache.Cache().new_owner(), kilncache.Owner)
            assert kilncache.weakref_lru_cache(tuple, repr)(int) == repr(int)
            try:
                cache.get_or_create("k", lambda: cache.get_or_create("k", int))
            except kilncache.CycleError as error:
                print(type(pickle.loads(pickle.dumps(error))).__name__)
    """
    assert run_python(code).split() == ["CycleError"] * 3


@pytest.mark.parametrize(
    "call",
    [
        "cache.get('new'), cache.stats(), cache.report()",
        "cache.clear()",
        "cache.set_max_entries(0), cache.set_max_bytes(0)",
        "cache.new_owner().clear(), cache.on_event(None)",
        "os.fork() or os._exit(0)",
    ],
)
def test_an_eviction_that_waits_for_the_gil_holds_up_no_thread_that_has_it(call, monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "1")
    # With this switch interval, a thread runs only if the other gives up the GIL by itself.
    code = f"""
        import os, sys, threading, warnings, kilncache
        warnings.simplefilter("ignore", DeprecationWarning)
        sys.setswitchinterval(1000)
        destroyed, gate = [], threading.Lock()
        gate.acquire()

        class Value:
            def __del__(self):
                destroyed.append(threading.current_thread().name)

        def weigh(value):
            if value == "last":
                gate.release()
            return 1

        while True:  # Until this thread has taken the GIL between the evictor's two callbacks.
            destroyed.clear()
            cache = kilncache.Cache(max_entries=1, weigh=weigh)
            cache.put("old", Value())
            thread = threading.Thread(target=cache.put, args=("new", "last"), name="evictor")
            thread.start()
            gate.acquire()
            while cache.stats().evictions == 0:
                pass
            if not destroyed:
                break
            thread.join()
        {call}
        print(destroyed, end=" ")
        thread.join()
        print(destroyed)
    """
    # A free-threaded Python leaves an object's end to the thread that made it.
    destroyer = "MainThread" if sysconfig.get_config_var("Py_GIL_DISABLED") else "evictor"
    assert run_python(code) == f"[] ['{destroyer}']"


def test_every_callback_has_the_gil(tmp_path):
    # Without the GIL, `-X dev` also ends the process at the first allocation.
    code = """
        import ctypes, os, sys, threading, kilncache
        os.environ["KILN_LOG"] = "off"
        has_gil = {}

        def hook(name, result=None):
            def run(*_):
                has_gil[name] = has_gil.get(name, True) and ctypes.pythonapi.PyGILState_Check() == 1
                return result() if callable(result) else result
            return run

        class Key:
            __hash__, __eq__, __del__ = hook("hash", 1), hook("eq", True), hook("key's del")

        class Value:
            __del__ = hook("value's del")

        def work():
            for mode in "on", "on", "verify":
                cache = kilncache.Cache(
                    compat="1", store=sys.argv[1], mode=mode, max_entries=1, weigh=hook("weigh", 1),
                    serialize=hook("serialize", b""), deserialize=hook("deserialize", Value), equal=hook("equal", True),
                )
                cache.on_event(hook("event"))
                for key in "a", "a", "b":
                    cache.get_or_create(key, Value)
                cache.reject("b"), cache.erase("a")
                for _ in range(2):
                    cache.put(Key(), Value(), memory_only=True)
                cache.put("owned", Value(), owners=[cache.new_owner()])
                cache.put("last", Value())
            weak = kilncache.weakref_lru_cache(Key, lambda _: Value(), maxsize=1)
            weak(int), weak(int), weak(str), weak.cache_keys()

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        print(sorted(name for name, had in has_gil.items() if had))
    """
    hooks = ["deserialize", "eq", "equal", "event", "hash", "key's del", "serialize", "value's del", "weigh"]
    assert run_python(code, tmp_path) == str(hooks)
