"""One call of a cached function."""

import contextlib
from collections.abc import Callable
from typing import Any

from .._cache.cache import Cache
from .._cache.request import Settings
from .._cache.ticket import Ticket


class Call:
    """As it stands, for a function with a compat, whose user answers for all that the key leaves out."""

    def __init__(self, key: dict[str, object], settings: Settings) -> None:
        self.key, self.settings = key, settings

    def building(self, cache: Cache[Any], ticket: Ticket[Any]) -> contextlib.AbstractContextManager[object]:
        """Is entered while the function runs."""
        return contextlib.nullcontext()

    def conclude(self, serialized: Callable[[], object]) -> bool:
        """Tells the ticket what is left to tell, and says whether the result may be kept."""
        return True
