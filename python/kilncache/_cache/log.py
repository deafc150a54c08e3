"""The package's warnings, which go to the library's log."""

import functools

from .. import _native


@functools.lru_cache(maxsize=1024)
def warn(message: str) -> None:
    """Says each message once. The filters of `warnings` could make it an exception, and KILN_LOG would not apply."""
    _native.warn(message.replace("\0", " ").encode(errors="backslashreplace"))
