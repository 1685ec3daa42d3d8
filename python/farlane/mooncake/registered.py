"""Tells the host's memory from a GPU's, or from none at all, before a copy that would kill the process."""

from __future__ import annotations

import bisect
import itertools
import operator
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import FarlaneError, invalid
from ..memory.buffer import mappings, whole_number


class _Ranges:
    """Of addresses, in order and with no overlap."""

    def __init__(self, ranges: Iterable[Sequence[int]]) -> None:
        self._bounds = list(itertools.chain.from_iterable(ranges))
        # By the number of bounds up to an address: where its range ends, or 0 if it lies in none.
        self._limits = [bound if index % 2 else 0 for index, bound in enumerate([*self._bounds, 0])]

    def hold(self, addresses: Sequence[int], lengths: Sequence[int]) -> bool:
        """A call can have 300,000 pieces, so no line of Python runs for each."""
        places = map(bisect.bisect_right, itertools.repeat(self._bounds), addresses)
        limits = map(self._limits.__getitem__, places)
        return all(map(operator.le, map(operator.add, addresses, lengths), limits))


def _host_memory(is_written: bool) -> _Ranges:
    """A GPU's driver reserves its addresses with no access for the processor."""
    ranges: list[list[int]] = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _ = line.split(b" ", 2)
        if access.startswith(b"rw" if is_written else b"r"):
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            # The list can change while it is read, and then repeats a range.
            if ranges and start <= ranges[-1][1]:
                ranges[-1][1] = max(end, ranges[-1][1])
            else:
                ranges.append([start, end])
    return _Ranges(ranges)


def _check_host_memory(addresses: Sequence[int], lengths: Sequence[int], is_written: bool) -> None:
    memory = _host_memory(is_written)
    if memory.hold(addresses, lengths):
        return
    for address, length in zip(addresses, lengths, strict=True):
        if length and not memory.hold([address], [length]):
            raise FarlaneError(
                "UNSUPPORTED",
                f"the {length} bytes at {address:#x} are not host memory that can be "
                f"{'written' if is_written else 'read'}",
                "GPU memory is not supported: pass the address of a copy in host memory.",
            )


class RegisteredBuffers:
    """What is registered is checked once. Any other memory works too, and is checked in each call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends: dict[int, int] = {}
        self._read_only: set[int] = set()
        # Replaced as a whole, so that calls need no lock.
        self._writable = _Ranges([])

    def add(self, address: int, size: int) -> None:
        address, size = whole_number("the address", address, 1), whole_number("the size", size, 1)
        is_writable = _host_memory(is_written=True).hold([address], [size])
        if not is_writable:
            _check_host_memory([address], [size], is_written=False)
        with self._lock:
            for start, end in self._ends.items():
                if start < address + size and address < end:
                    raise invalid(f"the {size} bytes at {address:#x} overlap the buffer registered at {start:#x}")
            self._ends[address] = address + size
            if not is_writable:
                self._read_only.add(address)
            self._index()

    def remove(self, address: int) -> None:
        with self._lock:
            self.size_at(address)
            del self._ends[address]
            self._read_only.discard(address)
            self._index()

    def size_at(self, address: int) -> int:
        end = self._ends.get(whole_number("the address", address))
        if end is None:
            raise invalid(f"no buffer is registered at {address:#x}")
        return end - address

    def check(self, addresses: Sequence[int], lengths: Sequence[int], *, is_written: bool) -> None:
        """Raises unless the processor can reach all those pieces."""
        if self._writable.hold(addresses, lengths):
            return
        if not mappings.find(min(addresses), max(map(operator.add, addresses, lengths))):
            _check_host_memory(addresses, lengths, is_written)

    def _index(self) -> None:
        self._writable = _Ranges(sorted(each for each in self._ends.items() if each[0] not in self._read_only))
