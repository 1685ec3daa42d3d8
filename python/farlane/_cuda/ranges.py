"""Tells a GPU's addresses from the host's, and asks the driver once about each allocation or chunk that is met."""

from __future__ import annotations

import bisect
import ctypes
import itertools
import operator
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._errors import FarlaneError
from . import declarations as cu
from .driver import Device, Driver, loaded_driver

_ATTRIBUTES = (ctypes.c_int * 6)(
    cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    cu.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    cu.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    cu.CU_POINTER_ATTRIBUTE_BUFFER_ID,
    cu.CU_POINTER_ATTRIBUTE_IS_MANAGED,
)
# The driver gives no bounds for memory that is not its own. After so many such addresses, the kernel's list is cheaper.
_MAX_UNKNOWN_ADDRESSES = 128
# A program may have loaded the driver, or a toolkit's stub of it, and use no GPU.
_NOT_RUNNING = (
    cu.CUDA_ERROR_NOT_INITIALIZED,
    cu.CUDA_ERROR_DEINITIALIZED,
    cu.CUDA_ERROR_STUB_LIBRARY,
    cu.CUDA_ERROR_NO_DEVICE,
)


class Range(NamedTuple):
    """An allocation, one mapped chunk of a larger range, or some host memory."""

    start: int
    end: int
    is_on_gpu: bool = False
    ordinal: int = 0
    # Never used again, unlike the address. It is 0 for memory that the driver does not know.
    buffer_id: int = 0
    is_managed: bool = False


class Pieces(NamedTuple):
    """Of one GPU. Each lies in one range, and has its own place in the slot."""

    addresses: array[int]
    lengths: array[int]
    places: array[int]
    # The start of each one's range, since no copy may cover two allocations.
    range_starts: array[int]


class HostRun(NamedTuple):
    """Pieces by their indexes, which lie one after another in the slot."""

    first: int
    end: int
    place: int


class Ranges:
    """It serves one call, since memory may be freed between two and its address be used again."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.unknown_count = 0
        self._starts: list[int] = []
        self._ranges: list[Range] = []
        self._host_bounds: list[int] = []
        # Each attribute is of 8 bytes or fewer, and both of our processors put the low byte first.
        self._values = (ctypes.c_uint64 * len(_ATTRIBUTES))()
        first = ctypes.addressof(self._values)
        self._outputs = (ctypes.c_void_p * len(_ATTRIBUTES))(*range(first, first + ctypes.sizeof(self._values), 8))

    @classmethod
    def if_loaded(cls) -> Ranges | None:
        driver = loaded_driver()
        return cls(driver) if driver else None

    def at(self, address: int) -> Range:
        index = bisect.bisect_right(self._starts, address)
        if index and address < self._ranges[index - 1].end:
            return self._ranges[index - 1]
        found = self._ask(address) or self._unknown(address)
        # What is listed must not overlap, and the kernel's range may hold some that has been pinned.
        start = max(found.start, self._ranges[index - 1].end) if index else found.start
        end = min(found.end, self._starts[index]) if index < len(self._starts) else found.end
        self._starts.insert(index, start)
        self._ranges.insert(index, found._replace(start=start, end=end))
        return self._ranges[index]

    def met(self) -> list[Range]:
        return self._ranges

    def device_of(self, found: Range) -> Device:
        return self.driver.device(found.ordinal)

    def across(self, address: int, length: int) -> Iterator[Range]:
        """Those under a piece that begins on a GPU."""
        end = address + length
        at = address
        while at < end:
            found = self.at(at)
            if not found.is_on_gpu:
                message = f"the {length} bytes at {address:#x} reach {end - at} bytes beyond the GPU's memory"
                raise FarlaneError("OUT_OF_RANGE", message)
            yield found
            at = found.end

    def is_on_gpu(self, address: int, length: int) -> bool:
        """It raises if only the first bytes are."""
        return self.at(address).is_on_gpu and bool(list(self.across(address, length)))

    def split(self, addresses: array[int], lengths: array[int], place: int) -> tuple[dict[int, Pieces], list[HostRun]]:
        """Gives the pieces of each GPU, with neighbours merged, and the others. They fill the slot from that place."""
        places = array("Q", itertools.accumulate(lengths, initial=place))
        ends = list(map(operator.add, addresses, lengths))
        found = self.at(addresses[0])
        # Most calls use one pool, and then no line of Python runs for each piece.
        if found.start <= min(addresses) and max(ends) <= found.end:
            if not found.is_on_gpu:
                return {}, [HostRun(0, len(addresses), place)]
            if 0 not in lengths and not any(map(operator.eq, ends, addresses[1:])):
                starts = array("Q", [found.start]) * len(addresses)
                return {found.ordinal: Pieces(addresses, lengths, places[:-1], starts)}, []
        by_gpu: dict[int, Pieces] = {}
        runs: list[HostRun] = []
        # Where the last piece on a GPU ends, there and in the slot.
        last_end = last_place = 0
        for index, (address, end, place) in enumerate(zip(addresses, ends, places, strict=False)):
            if address == end:
                continue
            if not found.start <= address < found.end:
                found = self.at(address)
            if not found.is_on_gpu:
                run = runs.pop() if runs and runs[-1].end == index else HostRun(index, index, place)
                runs.append(HostRun(run.first, index + 1, run.place))
                continue
            for part in (found,) if end <= found.end else self.across(address, end - address):
                if part.ordinal not in by_gpu:
                    by_gpu[part.ordinal] = Pieces(array("Q"), array("Q"), array("Q"), array("Q"))
                pieces = by_gpu[part.ordinal]
                length = min(end, part.end) - address
                if address == last_end and place == last_place and address != part.start:
                    pieces.lengths[-1] += length
                else:
                    pieces.addresses.append(address)
                    pieces.lengths.append(length)
                    pieces.places.append(place)
                    pieces.range_starts.append(part.start)
                last_end = address = address + length
                last_place = place = place + length
        return by_gpu, runs

    def _ask(self, address: int) -> Range | None:
        driver = self.driver
        if driver.is_forked:
            return None
        self._values[:] = [0] * len(_ATTRIBUTES)
        request = ("cuPointerGetAttributes", len(_ATTRIBUTES), _ATTRIBUTES, self._outputs, address)
        result = driver.attempt(*request)
        if result == cu.CUDA_ERROR_INVALID_CONTEXT:
            if not (device := driver.device_in_use()):
                return None
            result = device.run(driver.attempt, *request)
        if result in _NOT_RUNNING:
            return None
        if result:
            raise driver.error(request[0], result)
        memory_type, start, size, ordinal, buffer_id, is_managed = self._values
        if not memory_type or not start <= address < start + size:
            return None
        is_on_gpu = memory_type == cu.CU_MEMORYTYPE_DEVICE or bool(is_managed)
        if is_on_gpu and not is_managed:
            # Of chunks, those bounds are the whole reservation's, while the buffer id is that of one chunk.
            base, mapped = ctypes.c_uint64(), ctypes.c_size_t()
            bounds = ("cuMemGetAddressRange_v2", ctypes.byref(base), ctypes.byref(mapped), address)
            if result := driver.device(ordinal).run(driver.attempt, *bounds):
                if result in (cu.CUDA_ERROR_INVALID_VALUE, cu.CUDA_ERROR_NOT_FOUND):
                    return None
                raise driver.error(bounds[0], result)
            start, size = base.value, mapped.value
        return Range(start, start + size, is_on_gpu, ordinal, buffer_id, bool(is_managed))

    def _unknown(self, address: int) -> Range:
        self.unknown_count += 1
        if self.unknown_count == _MAX_UNKNOWN_ADDRESSES:
            self._host_bounds = [bound for each in host_memory(is_written=False, joins=False) for bound in each]
        index = bisect.bisect_right(self._host_bounds, address)
        if index % 2:
            return Range(self._host_bounds[index - 1], self._host_bounds[index])
        return Range(address, address + 1)


def host_memory(*, is_written: bool, joins: bool = True) -> list[list[int]]:
    """The ranges that the processor can reach, in order. A GPU's driver reserves its addresses with no such access."""
    ranges: list[list[int]] = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _ = line.split(b" ", 2)
        if access.startswith(b"rw" if is_written else b"r"):
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            # The list can change while it is read, and then repeats a range.
            if ranges and start < ranges[-1][1] + joins:
                ranges[-1][1] = max(end, ranges[-1][1])
            else:
                ranges.append([start, end])
    return ranges


def is_gpu_memory(address: int, length: int) -> bool:
    """It neither loads nor starts CUDA. It raises if only the first bytes are."""
    ranges = Ranges.if_loaded()
    return ranges is not None and ranges.is_on_gpu(address, length)
