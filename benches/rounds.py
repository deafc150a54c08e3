"""As in harness.hpp, peers take turns in short rounds, and a ratio is the median of the ratios within a round."""

import statistics
import time
import timeit
from typing import Any


def timer(statement: str, **names: Any) -> timeit.Timer:
    return timeit.Timer(statement, timer=time.thread_time, globals=names)


def compare(name: str, ours: timeit.Timer, theirs: timeit.Timer, *, calls: int, most: float | None) -> None:
    """Prints each one's nanoseconds a call, and our time over theirs."""
    rounds = [[each.timeit(calls) / calls * 1e9 for each in (ours, theirs)] for _ in range(61)]
    times = "".join(f"{statistics.median(column):>12.0f}" for column in zip(*rounds, strict=True))
    ratio = statistics.median(first / second for first, second in rounds)
    verdict = "" if most is None else f"  at most {most}: {'met' if ratio <= most else 'MISSED'}"
    print(f"{name:<36}{times}{ratio:>8.2f}{verdict}")


def heading(title: str, peer: str) -> None:
    print(f"\n{title + ', ns':<36}{'kilncache':>12}{peer:>12}{'ratio':>8}")
