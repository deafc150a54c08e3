"""The ranks of a `jax.distributed` job, which meet in the job's own key-value store. pjrt/meeting.cpp does the same.

In each round every rank writes its word, and the first one writes all of them as the round's outcome. A rank that has
waited too long writes an empty outcome instead. The store keeps a key's first value, so all ranks read the same one.
"""

from __future__ import annotations

import collections
import contextlib
import importlib
import itertools
import pickle
import time
from collections.abc import Sequence
from typing import Any

from .._adapters.ranks import Ranks
from .._cache.log import warn
from .._keys.walker import digest

_PATIENCE_SECONDS = 120

# How often each program has been the subject of a meeting. A key can be written only once.
_meetings: collections.defaultdict[str, itertools.count[int]] = collections.defaultdict(itertools.count)


class _Meeting:
    def __init__(self, client: Any, name: str, rank: int, size: int) -> None:
        self._client, self._name, self._rank, self._size = client, name, rank, size
        self._rounds = itertools.count()
        self._is_over = False

    def gather(self, said: bytes) -> Sequence[bytes]:
        if self._is_over:
            return ()
        outcome, end = f"{self._name}/{next(self._rounds)}", time.monotonic() + _PATIENCE_SECONDS

        def read(key: str) -> bytes:
            milliseconds = max(int((end - time.monotonic()) * 1000), 1000)
            return bytes(self._client.blocking_key_value_get_bytes(key, milliseconds))

        def decide(words: list[bytes]) -> list[bytes]:
            with contextlib.suppress(RuntimeError):  # Another rank has decided.
                self._client.key_value_set_bytes(outcome, pickle.dumps(words))
                return words
            return list(pickle.loads(read(outcome)))

        try:
            if self._rank == 0:
                words = decide([said, *(pickle.loads(read(f"{outcome}/{rank}")) for rank in range(1, self._size))])
            else:
                self._client.key_value_set_bytes(f"{outcome}/{self._rank}", pickle.dumps(said))
                words = pickle.loads(read(outcome))
        except RuntimeError:
            words = decide([])
        if not words:
            self._is_over = True
            warn(f"every rank compiles a program, since not all of them had asked for it within {_PATIENCE_SECONDS} s")
        return words


def ranks_of(processes: Sequence[int], own: int, subject: object) -> Ranks | None:
    """`subject` tells the compile from others that may run beside it. None if there is no key-value store."""
    client = importlib.import_module("jax._src.distributed").global_state.client
    if client is None or own not in processes:
        return None
    name, rank = digest((subject, tuple(processes))), processes.index(own)
    return Ranks(rank, _Meeting(client, f"kilncache/{name}/{next(_meetings[name])}", rank, len(processes)).gather)
