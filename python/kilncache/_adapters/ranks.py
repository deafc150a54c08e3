"""Agreement among the ranks of a job whose compile talks: they all load, or they all compile.

    all look, without waiting -> agreed? load
    the first rank alone waits for another job's claim, and the others look again -> agreed? load
    all compile -> the others store -> the first rank stores

To agree, each rank says whether it has *loaded* its entry, so a store that is out of reach and an entry that does not
load are both just a miss. A rank that lacks its entry is first handed it, if another has the same one.

The one wait cannot deadlock. No rank of the waiting job keeps a claim meanwhile, and the job with the claim waits only
for its own ranks. Its first rank stores last, so whoever has waited for that claim finds every rank's entry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from .._cache.log import warn
from .._cache.ticket import Build, Name
from .._keys.walker import digest
from .._native import WouldCompileError
from .claims import Claim, Entries

T = TypeVar("T")
_LOADED, _LACKING = b"+", b"-"


class Ranks(NamedTuple):
    """The processes that compile in step."""

    rank: int
    gather: Callable[[bytes], Sequence[bytes]]
    """Takes this rank's bytes, and waits to return those of every rank, in order. All ranks call it equally often.

    If it gives up waiting for some, it returns nothing from then on, and does so on every rank.
    """


ALONE = Ranks(0, lambda said: [said])


@dataclass(frozen=True)
class Conditions(Generic[T]):
    """What an entry depends on besides its key. Only a store checks that, so such an entry is not handed to a peer."""

    tell: Callable[[Build, T], None]
    guard: Callable[[bytes], bool] | None = None
    roots: Sequence[Name] = ()


class Step(Generic[T]):
    """One rank's part in one compile. Ranks may have different keys, and one whose key is None only takes part.

    `load` raises for a broken entry, and must not talk to other ranks. `released` is as for `Claim.load`.
    """

    def __init__(
        self,
        entries: Entries,
        ranks: Ranks,
        key: object,
        load: Callable[[bytes], T],
        conditions: Conditions[T] | None = None,
        released: Sequence[object] = (),
    ) -> None:
        self._entries, self._ranks, self._key, self._load, self._conditions = entries, ranks, key, load, conditions
        self._released = released
        self._refusal: WouldCompileError | None = None
        self._found: tuple[bytes, T] | None = None
        # Equal for the ranks that can use each other's entry, and empty if there are none.
        self._name = b"" if key is None or conditions else digest((entries.compat, key)).encode()

    def find(self, claim: Claim) -> T | None:
        """What this rank has loaded, if all have."""
        is_first = self._ranks.rank == 0
        self._look(claim, wait=self._ranks is ALONE)
        is_agreed = self._agree(claim)
        if not is_agreed and self._ranks is not ALONE:
            claim.release()
            self._in_turns(lambda: self._look(claim, wait=is_first), is_early=is_first)
            is_agreed = self._agree(claim)
        found, self._found = self._found, None
        if not is_agreed and self._refusal is not None:
            raise self._refusal
        return found[1] if is_agreed and found is not None else None

    def get_or_build(self, build: Callable[[], T], save: Callable[[T], bytes | None]) -> T:
        with self._entries.claim() as claim:
            if (found := self.find(claim)) is not None:
                return found
            built = build()
            self._in_turns(lambda: self._store(claim, built, save), is_early=self._ranks.rank != 0)
            return built

    def _in_turns(self, act: Callable[[], None], *, is_early: bool) -> None:
        if is_early:
            act()
        self._ranks.gather(b"")
        if not is_early:
            act()

    def _take(self, data: bytes) -> bool:
        self._found = data, self._load(data)
        return True

    def _look(self, claim: Claim, *, wait: bool) -> None:
        if self._key is None or self._found is not None:
            return
        guard, roots = (self._conditions.guard, self._conditions.roots) if self._conditions else (None, ())
        try:
            claim.load(self._key, self._take, guard=guard, roots=roots, wait=wait, released=self._released)
        except WouldCompileError as error:  # Another rank may still hand it the entry.
            self._refusal = error
        except Exception as error:  # The others are waiting for this rank's word.
            warn(f"a lookup failed, and counts as a miss: {type(error).__name__}: {error}")

    def _agree(self, claim: Claim) -> bool:
        """Every branch depends only on what was gathered, so all ranks take the same."""
        said = self._ranks.gather((_LOADED if self._found else _LACKING) + self._name)
        lacking = {each[1:] for each in said if each.startswith(_LACKING)}
        givers = {each[1:]: rank for rank, each in enumerate(said) if each.startswith(_LOADED) and each[1:] in lacking}
        if not lacking or b"" in lacking or givers.keys() != lacking:
            return bool(said) and not lacking
        gives = self._found is not None and givers.get(self._name) == self._ranks.rank
        handed = self._ranks.gather(self._found[0] if self._found and gives else b"")
        if self._found is None and handed:
            self._accept(claim, handed[givers[self._name]])
        return {*self._ranks.gather(_LOADED if self._found else _LACKING)} == {_LOADED}

    def _accept(self, claim: Claim, data: bytes) -> None:
        try:
            self._take(data)
        except Exception as error:
            warn(f"another rank's entry does not load here: {type(error).__name__}: {error}")
        else:
            claim.publish_found(data)

    def _store(self, claim: Claim, built: T, save: Callable[[T], bytes | None]) -> None:
        if (ticket := claim.ticket) is None:  # It had its entry, and compiled only to keep the others company.
            return

        def saved() -> bytes | None:
            if self._conditions:
                self._conditions.tell(ticket, built)
            return save(built)

        claim.publish(saved)
