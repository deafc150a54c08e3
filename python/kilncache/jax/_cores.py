"""The cores that XLA's CPU compiler sees. It splits loops and sums among them, so they change an executable's results.

XLA counts twice. A new client sizes its thread pool, and each compile asks for the affinity of its thread.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

_MOST_THREADS = 256


class Cores:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, ...]] = {"threads": (), "schedulable": ()}

    def note_client(self, backend: Any) -> None:
        """As `DefaultThreadPoolSize` and `GetPjRtCpuClient` in XLA."""
        given = (os.environ.get(name, "") for name in ("PJRT_NPROC", "NPROC"))
        wanted = next((int(text) for text in given if _is_int32(text)), _schedulable())
        self._note("threads", min(max(wanted, backend.local_device_count()), _MOST_THREADS))
        self._note("schedulable", _schedulable())

    def note_older_client(self, backend: Any) -> None:
        """The affinity may have changed since the client was made, but its threads have kept theirs."""
        counts = set()
        with contextlib.suppress(FileNotFoundError):  # Only Linux has either.
            for thread in os.listdir("/proc/self/task"):
                with contextlib.suppress(ProcessLookupError):
                    counts.add(_schedulable(int(thread)))
        for count in sorted(counts - {_schedulable()}):
            self._note("schedulable", count)
        self.note_client(backend)

    def for_compile(self) -> dict[str, str]:
        """Each count so far, in order: XLA may compile on a thread that it started under an earlier affinity."""
        self._note("schedulable", _schedulable())
        return {name: ", then ".join(map(str, counts)) for name, counts in self._seen.items()}

    def _note(self, name: str, count: int) -> None:
        """Keeps the distinct counts in order, and ends with the present one."""
        counts = tuple(dict.fromkeys((*self._seen[name], count)))
        self._seen = self._seen | {name: counts if counts[-1] == count else (*counts, count)}


def _is_int32(text: str) -> bool:
    return re.fullmatch(r"\s*[-+]?0*\d{1,10}\s*", text, re.ASCII) is not None and -(2**31) <= int(text) < 2**31


def _schedulable(thread: int = 0) -> int:
    return len(os.sched_getaffinity(thread)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
