"""Memory that the agent can map too, so that its bytes move with no copy."""

from __future__ import annotations

import bisect
import ctypes
import fcntl
import itertools
import mmap
import operator
import os
import threading
import weakref
from typing import Any

from .._agent.deadline import Deadline
from .._agent.session import Session
from .._errors import FarlaneError, invalid

# Conda's Python is built against a C library that is too old to have these, so its `os` and `fcntl` lack them.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4

new_memory_id = itertools.count(1).__next__


class Mapping:
    """What is known of a `Buffer` by its address. It does not keep the buffer alive."""

    def __init__(self, buffer: Buffer, descriptor: int, offset: int) -> None:
        self.id = new_memory_id()
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        self.end = self.start + len(buffer)
        self.descriptor = descriptor
        self.offset = offset
        self.buffer = weakref.ref(buffer)
        self.is_open = True
        # Those that have been asked to map it, and whether each has confirmed that.
        self._sessions: weakref.WeakKeyDictionary[Session, bool] = weakref.WeakKeyDictionary()

    def share_with(self, session: Session, deadline: Deadline) -> None:
        if self._sessions.setdefault(session, False):
            return
        fields = {"memory": self.id, "address": self.start, "offset": self.offset, "byteLength": self.end - self.start}
        session.ask_with_descriptor({"op": "memory.share", **fields}, self.descriptor, deadline)
        self._sessions[session] = True

    def close(self) -> None:
        """It may run in the collector, on any thread."""
        self.is_open = False
        for session in list(self._sessions):
            session.tell({"op": "memory.free", "memory": self.id})


class _Mappings:
    """The open buffers of this process, by address."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Replaced as a whole, so that readers need no lock.
        self._sorted: tuple[list[int], list[Mapping]] = ([], [])
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def add(self, mapping: Mapping) -> None:
        with self._lock:
            mappings = sorted(
                [mapping, *(each for each in self._sorted[1] if each.is_open)], key=lambda each: each.start
            )
            self._sorted = ([each.start for each in mappings], mappings)

    def find(self, start: int, end: int) -> Mapping | None:
        starts, mappings = self._sorted
        index = bisect.bisect_right(starts, start) - 1
        mapping = mappings[index] if index >= 0 else None
        return mapping if mapping and mapping.is_open and end <= mapping.end else None

    def overlaps(self, start: int, end: int) -> bool:
        starts, mappings = self._sorted
        index = bisect.bisect_left(starts, end) - 1
        return index >= 0 and mappings[index].end > start


mappings = _Mappings()


class _Lifetime:
    """A finalizer of an mmap itself runs after the unmapping, when another thread may have got the addresses."""


class Buffer(mmap.mmap):
    """Bytes that move with no copy, also through numpy arrays and torch tensors that are made from them."""

    _mapping: Mapping
    # For finalizers. It is collected with the buffer, and before that is unmapped.
    _lifetime: _Lifetime

    @classmethod
    def _allocate(cls, byte_length: int) -> Buffer:
        """Zeros, whose pages take memory once they are touched. It needs no agent yet."""
        byte_length = whole_number("the size", byte_length, 1)
        # Too large a size would otherwise fail only when its pages are touched, and kill the process.
        limit_bytes = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
        if byte_length > limit_bytes:
            raise FarlaneError("LIMIT_EXCEEDED", f"cannot allocate {byte_length} bytes: this host has {limit_bytes}")
        try:
            descriptor = _libc.memfd_create(b"farlane", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
            if descriptor < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            with open(descriptor, "r+b", buffering=0) as file:
                file.truncate(byte_length)
                fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
                return cls._of_file(file.fileno(), 0, byte_length)
        except OSError as error:
            raise FarlaneError("SYSTEM_ERROR", f"cannot allocate {byte_length} bytes: {error.strerror}") from error

    @classmethod
    def _of_file(cls, descriptor: int, offset: int, byte_length: int) -> Buffer:
        buffer = cls(descriptor, byte_length, offset=offset)
        mapping = buffer._mapping = Mapping(buffer, os.dup(descriptor), offset)
        buffer._lifetime = _Lifetime()
        weakref.finalize(buffer._lifetime, _forget, mapping).atexit = False  # type: ignore[misc]
        mappings.add(mapping)
        return buffer

    @property
    def address(self) -> int:
        return self._mapping.start

    def close(self) -> None:
        """Has the agent let go of it. The bytes stay until nothing refers to them, since a tensor may still do so."""
        self._mapping.close()

    def __exit__(self, *details: Any) -> None:
        self.close()

    def resize(self, newsize: int) -> None:
        raise FarlaneError("UNSUPPORTED", "a buffer that the agent may have mapped cannot change its size")


def _forget(mapping: Mapping) -> None:
    mapping.close()
    os.close(mapping.descriptor)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """It takes numpy's integers too."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise invalid(f"{name} must be a whole number, {least} or more, not {value!r:.80}")
    return operator.index(value)
