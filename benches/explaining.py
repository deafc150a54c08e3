"""The first explained miss of a new cache, in a directory of 100,000 entries and in one of 1,000."""

import statistics
import tempfile
import time

import kilncache

SIZES, ROUNDS, TARGET = (1_000, 100_000), 21, 3


def key(function: str, rows: int) -> dict[str, object]:
    return {"function": function, "inputs": (f"f32[{rows},128]",)}


def seconds_to_explain(store: str, function: str, expected: str) -> float:
    cache, events = kilncache.Cache("bench", compat="1", store=store), list[kilncache.Event]()
    cache.on_event(events.append)
    started = time.perf_counter()
    cache.get(key(function, 8))
    assert events[0].detail == expected
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as folder:
    for size in SIZES:
        cache = kilncache.Cache("bench", compat="1", store=f"{folder}/{size}", max_entries=0)
        cache.put(key("step", 4), b"code")
        for number in range(1, size):
            cache.put(key(f"other{number // 50}", number), b"code")
    print(f"\n{'An explained miss, ms':<28}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
    for name, *case in (
        ("of a known function", "step", "inputs[0]: f32[4,128] -> f32[8,128]"),
        ("of a new one", "new", ""),
    ):
        rounds = [[seconds_to_explain(f"{folder}/{size}", *case) for size in SIZES] for _ in range(ROUNDS)]
        small, large = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
        ratio = statistics.median(many / few for few, many in rounds)
        verdict = "met" if ratio <= TARGET else "MISSED"
        print(f"{name:<28}{small:>10.2f}{large:>10.2f}{ratio:>8.2f}  at most {TARGET}: {verdict}")
