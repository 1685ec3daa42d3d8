"""Memory that the agent maps too, so that pointers into it move with no copy."""

from __future__ import annotations

import threading

from .._errors import FarlaneError
from .._memory.buffer import Buffer

# Callers keep only the address, so the memory must outlive the allocator that gave it.
_allocated: dict[int, Buffer] = {}


def _allocate(size: int) -> Buffer:
    try:
        return Buffer._allocate(size)
    except FarlaneError as error:
        raise RuntimeError(str(error)) from error


class MooncakeHostMemAllocator:
    def alloc(self, size: int) -> int:
        buffer = _allocate(size)
        _allocated[buffer.address] = buffer
        return buffer.address

    def free(self, ptr: int) -> int:
        return -1 if _allocated.pop(ptr, None) is None else 0


class BufferLease:
    def __init__(self, pool: BufferPool, memory: Buffer) -> None:
        self._pool = pool
        self.ptr = memory.address
        self.size = len(memory)

    def release(self) -> None:
        self._pool._take_back(self)

    def __enter__(self) -> BufferLease:
        return self

    def __exit__(self, *details: object) -> None:
        self.release()


class BufferPool:
    """Leases of at most `max_bytes` in all. Any store can use them, and they need no registering."""

    def __init__(self, store: object, max_bytes: int = 0, *, max_regions: int | None = None) -> None:
        self._max_bytes = max_bytes or float("inf")
        self._max_regions = max_regions or float("inf")
        self._leased: dict[BufferLease, Buffer] = {}
        # New memory is slow to fill, so the last that came back is kept for a lease of its size.
        self._spare: Buffer | None = None
        self._changed = threading.Condition()
        self._is_closed = False

    def acquire(self, size: int, block: bool = True, timeout: float | None = None) -> BufferLease:
        def has_room() -> bool:
            used_bytes = sum(lease.size for lease in self._leased)
            return len(self._leased) < self._max_regions and used_bytes + size <= self._max_bytes

        if size > self._max_bytes:
            raise RuntimeError(f"a lease of {size} bytes can never fit in a pool of {self._max_bytes}")
        with self._changed:
            if not self._changed.wait_for(has_room, timeout if block else 0):
                raise RuntimeError("the buffer pool is exhausted")
            if self._is_closed:
                raise RuntimeError("the buffer pool is closed")
            spare, self._spare = self._spare, None
            memory = spare if spare is not None and len(spare) == size else _allocate(size)
            lease = BufferLease(self, memory)
            self._leased[lease] = memory
            return lease

    def close(self) -> None:
        with self._changed:
            if self._leased:
                raise RuntimeError("cannot close a buffer pool while it has leases")
            self._is_closed, self._spare = True, None

    def _take_back(self, lease: BufferLease) -> None:
        with self._changed:
            self._spare = self._leased.pop(lease, self._spare)
            self._changed.notify_all()
