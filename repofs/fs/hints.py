"""Two hints in the reply to an open, which save round trips and which pyfuse3 cannot set.

"Send no flush" spares one for every close, and "cache this listing" all those of reading a folder
again. They are bits of libfuse's `fuse_file_info`, a copy of which pyfuse3 keeps in the object that
it passes to its own request functions. We note that object, and write to it only after finding the
request's inode number where this layout says it must be. Without hints all is slower, not wrong.
"""

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any

import pyfuse3

# libfuse 3.14.1 to 3.16 hold `cache_readdir` and `noflush` one bit higher than other versions. Each
# bit that is neither is one that the reply ignores, or that concerns only parallel direct writes.
_NO_FLUSH_AND_CACHE_LISTING = 0b111 << 6
_KEEP_CACHE = 1 << 2
_FLAGS_OFFSET = object.__basicsize__ + 8  # after the object's header and `rdev`
_BITS_OFFSET = _FLAGS_OFFSET + 4
_FILE_INFO_SIZES = (40, 64)  # before and since libfuse 3.17

_private: Any = pyfuse3
_word_at = ctypes.c_uint32.from_address


class Hints:
    def __init__(self) -> None:
        self._request: object = None
        self._layout_seen = False
        for name in ("fuse_open_async", "fuse_create_async", "fuse_opendir_async"):
            setattr(_private, name, self._noting(getattr(_private, name)))

    def _noting(self, answer: Callable[..., Any]) -> Callable[..., Any]:
        def noted(request: object, *arguments: Any) -> Any:
            self._request = request
            return answer(request, *arguments)

        return noted

    def discard(self) -> None:
        """A handler has waited, so the noted request may no longer be its own."""
        self._request = None

    def give(self, inode: int, keep_listing: bool = False) -> bool:
        """Add the hints to the reply that the running handler is about to give for `inode`."""
        request = self._request
        if request is None or not (self._layout_seen or self._sees_layout(request, inode)):
            return False
        bits = _word_at(id(request) + _BITS_OFFSET)
        bits.value |= _NO_FLUSH_AND_CACHE_LISTING | keep_listing * _KEEP_CACHE
        return True

    def _sees_layout(self, request: object, inode: int) -> bool:
        memory = ctypes.string_at(id(request), type(request).__basicsize__)
        self._layout_seen = sys.byteorder == "little" and any(
            struct.unpack_from("Q", memory, _FLAGS_OFFSET + size) == (inode,)
            for size in _FILE_INFO_SIZES
        )
        return self._layout_seen
