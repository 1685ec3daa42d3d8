"""Tells memory, of the host or a GPU, from none at all, before a copy that would kill the process."""

from __future__ import annotations

import bisect
import itertools
import operator
import threading
from collections.abc import Iterable, Sequence

from .._cuda.ranges import Ranges, host_memory
from .._errors import FarlaneError, invalid
from .._memory.buffer import mappings, whole_number


class _Ranges:
    """Of addresses, in order and with no overlap."""

    def __init__(self, ranges: Iterable[Sequence[int]]) -> None:
        self._bounds = list(itertools.chain.from_iterable(ranges))
        # By the number of bounds up to an address: where its range ends, or 0 if it lies in none.
        self._limits = [bound if index % 2 else 0 for index, bound in enumerate([*self._bounds, 0])]

    def hold(self, addresses: Sequence[int], lengths: Sequence[int]) -> bool:
        """A call can have 300,000 pieces, so no line of Python runs for each."""
        if not addresses:
            return True
        # Most calls lie within one range.
        if max(addresses) + max(lengths) <= self._limits[bisect.bisect_right(self._bounds, min(addresses))]:
            return True
        places = map(bisect.bisect_right, itertools.repeat(self._bounds), addresses)
        limits = map(self._limits.__getitem__, places)
        return all(map(operator.le, map(operator.add, addresses, lengths), limits))


def _check_memory(addresses: Sequence[int], lengths: Sequence[int], is_written: bool) -> None:
    gpu = Ranges.if_loaded()
    if gpu:
        pieces = [piece for piece in zip(addresses, lengths, strict=True) if piece[1] and not gpu.is_on_gpu(*piece)]
        if not pieces:
            return
        addresses, lengths = zip(*pieces, strict=True)
    memory = _Ranges(host_memory(is_written=is_written))
    if memory.hold(addresses, lengths):
        return
    for address, length in zip(addresses, lengths, strict=True):
        if length and not memory.hold([address], [length]):
            how = "written" if is_written else "read"
            raise invalid(f"the {length} bytes at {address:#x} are no memory of the host or a GPU that can be {how}")


class RegisteredBuffers:
    """What is registered is checked once. Any other memory works too, and is checked in each call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends: dict[int, int] = {}
        self._read_only: set[int] = set()
        self._on_gpu: set[int] = set()
        # Replaced as a whole, so that calls need no lock.
        self._writable = self._writable_on_host = _Ranges([])

    def __contains__(self, address: int) -> bool:
        return address in self._ends

    def add(self, address: int, size: int) -> None:
        self.add_many([address], [size])

    def add_many(self, addresses: Sequence[int], sizes: Sequence[int]) -> list[bool]:
        """All of them, or none. Gives for each whether it is read-only."""
        added = [
            (whole_number("the address", address, 1), whole_number("the size", size, 1))
            for address, size in zip(addresses, sizes, strict=True)
        ]
        writable = _Ranges(host_memory(is_written=True))
        gpu = Ranges.if_loaded()
        on_gpu = {address for address, size in added if gpu and gpu.is_on_gpu(address, size)}
        read_only = {
            address: size for address, size in added if not (address in on_gpu or writable.hold([address], [size]))
        }
        if read_only:
            _check_memory(list(read_only), list(read_only.values()), is_written=False)
        ends = [(address, address + size) for address, size in added]
        with self._lock:
            for (first, end), (second, _) in itertools.pairwise(sorted([*self._ends.items(), *ends])):
                if second < end:
                    message = f"the buffer at {second:#x} would overlap the {end - first} bytes at {first:#x}"
                    raise FarlaneError("NAME_IN_USE", message)
            self._ends.update(ends)
            self._read_only.update(read_only)
            self._on_gpu.update(on_gpu)
            self._index()
        return [address in read_only for address, _ in added]

    def remove(self, address: int) -> None:
        self.remove_many([address])

    def remove_many(self, addresses: Iterable[int]) -> None:
        with self._lock:
            for address in addresses:
                self.size_at(address)
                del self._ends[address]
                self._read_only.discard(address)
                self._on_gpu.discard(address)
            self._index()

    def size_at(self, address: int) -> int:
        end = self._ends.get(whole_number("the address", address))
        if end is None:
            raise invalid(f"no buffer is registered at {address:#x}")
        return end - address

    def ranges_at(self, addresses: Iterable[int]) -> list[tuple[int, int]]:
        """The start and the end of each that is registered, in order."""
        return sorted((address, end) for address in addresses if (end := self._ends.get(address)))

    def check(self, addresses: Sequence[int], lengths: Sequence[int], *, is_written: bool) -> bool:
        """Raises unless all those pieces are memory. Gives whether none is on a GPU, as far as that is known."""
        if self._writable_on_host.hold(addresses, lengths):
            return True
        if self._writable.hold(addresses, lengths):
            return False
        if mappings.find(min(addresses), max(map(operator.add, addresses, lengths))):
            return True
        _check_memory(addresses, lengths, is_written)
        return False

    def _index(self) -> None:
        writable = sorted(each for each in self._ends.items() if each[0] not in self._read_only)
        self._writable = _Ranges(writable)
        self._writable_on_host = _Ranges(each for each in writable if each[0] not in self._on_gpu)
