"""An `lru_cache` answers from what it read earlier, so a build that asks it does not see the file.

If the cached function's own builds have filled it, later builds depend on all that those did. Otherwise what it holds
is in the key.
"""

import gc
from collections.abc import Callable
from typing import Any

#: Looks an entry up, which passes its dependencies on to the running build, and says whether it is still there.
Recall = Callable[[], bool]

_MOST_FILLERS = 16


def state_of(memo: Any) -> tuple[int, int]:
    info = memo.cache_info()
    return info.misses, info.currsize


def content_of(memo: Any) -> list[object]:
    """A bounded one refers to its keys and results directly, and also has an index of them."""

    def is_index(held: object) -> bool:
        return type(held) is dict and any(type(each).__name__ == "_lru_list_elem" for each in held.values())

    own = memo.__wrapped__, vars(memo), type(memo), type(memo.cache_info())
    return [each for each in gc.get_referents(memo) if id(each) not in map(id, own) and not is_index(each)]


class Memos:
    def __init__(self) -> None:
        # Each one's state after the last build that filled it, and all of those builds.
        self._filled: dict[object, tuple[object, tuple[Recall, ...]]] = {}
        # The builds that use each now, and whether they have overlapped another.
        self._running: dict[object, dict[Recall, bool]] = {}

    def is_accounted_for(self, memo: Any) -> bool:
        return self._fillers(memo) is not None

    def _fillers(self, memo: Any) -> tuple[Recall, ...] | None:
        state, (known, fillers) = state_of(memo), self._filled.get(memo, (None, ()))
        return () if state[1] == 0 else fillers if state == known else None

    def before_build(self, memo: Any, own: Recall) -> Callable[[], bool] | None:
        """None if an entry that filled the memo no longer holds. Otherwise what to call after the build, which says
        whether the build may have got an answer that a build beside it had just put there."""
        state, hits, fillers = state_of(memo), memo.cache_info().hits, self._fillers(memo)
        if fillers and not all(recall() for recall in fillers):
            self._filled.pop(memo, None)
            return None
        running = self._running.setdefault(memo, {})
        running[own] = False
        if len(running) > 1:
            running.update(dict.fromkeys(list(running), True))

        def after_build() -> bool:
            if fillers is not None and len(fillers) < _MOST_FILLERS and state_of(memo) != state:
                self._filled[memo] = state_of(memo), (*fillers, own)
            return running.pop(own, False) and state_of(memo) != state and memo.cache_info().hits != hits

        return after_build
