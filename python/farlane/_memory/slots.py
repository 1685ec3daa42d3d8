"""Shared memory through which other buffers reach the agent, and the copies to and from it."""

from __future__ import annotations

import ctypes
import errno
import os
import time
from array import array
from collections.abc import Sequence

from .._cuda.copies import pin, start_copies
from .._cuda.driver import Device
from .._cuda.ranges import Ranges
from .._cuda.streams import Stream
from .._errors import FarlaneError, invalid
from .buffer import Buffer

# Up to this size the agent copies through the processor's cache, where the bytes then are for our own copy.
SLOT_BYTES = 4 * 2**20
# New memory is slow to fill, so slots are kept, but no more than this.
_MAX_IDLE_BYTES = 512 * 2**20

_IOV_MAX = 1024
# The kernel moves no more than 2 GiB less a page in one call.
_MAX_VECTOR_BYTES = 2**30
# From here on one call for each piece is faster than the kernel's copy of many.
_LARGE_PIECE_BYTES = 32 * 2**10
# A thread that is busy in Python keeps the interpreter for 5 ms each time that we let go of it.
_CONTENDED_SECONDS = 0.003

_vectored = ctypes.CFUNCTYPE(
    ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_long, use_errno=True
)
_libc = ctypes.CDLL(None)
_preadv, _pwritev = _vectored(("preadv", _libc)), _vectored(("pwritev", _libc))
_contended_until = 0.0


class Copier:
    """The copies of one call, of host and GPU memory alike. Once its `with` has ended, however, none is running."""

    def __init__(self, *, is_host: bool = False) -> None:
        """With `is_host` the caller knows that no piece is on a GPU."""
        self._ranges = None if is_host else Ranges.if_loaded()
        self._running: list[tuple[Buffer, Stream]] = []

    def start(self, slot: Buffer, offset: int, addresses: array[int], lengths: array[int], *, into_slot: bool) -> None:
        """In the slot the pieces lie one after another, from the offset. Those of the host have landed on return."""
        ranges = self._ranges
        if not ranges or not addresses:
            return _copy_host(slot, offset, addresses, lengths, into_slot)
        by_gpu, runs = ranges.split(addresses, lengths, slot.address + offset)
        for ordinal, pieces in by_gpu.items():
            device = ranges.driver.device(ordinal)
            pin(device, slot._lifetime, slot.address, len(slot))
            stream = self._stream_for(slot, device)
            device.run(start_copies, stream, pieces, into_slot)
        for first, end, place in runs:
            some = lengths[first:end]
            # An address that the driver does not know may be one that it has freed. The kernel's copy survives that.
            copy = _copy_vectored if ranges.unknown_count and sum(some) <= _MAX_VECTOR_BYTES else _copy_host
            copy(slot, place - slot.address, addresses[first:end], some, into_slot)
        return None

    def is_on_gpu(self, address: int) -> bool:
        return self._ranges is not None and self._ranges.at(address).is_on_gpu

    def is_running(self, slot: Buffer) -> bool:
        return any(each is slot for each, _ in self._running)

    def wait(self, slot: Buffer | None = None) -> None:
        """Until the copies of that slot have landed, or all."""
        for entry in list(self._running):
            if slot is None or entry[0] is slot:
                stream = entry[1]
                stream.device.run(stream.device.driver.call, "cuEventSynchronize", stream.event)
                self._running = [each for each in self._running if each is not entry]
                stream.give_back()

    def __enter__(self) -> Copier:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if failure is None:
                self.wait()
        finally:
            self._drain()

    def _stream_for(self, slot: Buffer, device: Device) -> Stream:
        for each, stream in self._running:
            if each is slot and stream.device is device:
                return stream
        self._running.append((slot, Stream.take(device)))
        return self._running[-1][1]

    def _drain(self) -> None:
        """After a failure, when a copy may have begun whose event was never recorded."""
        interruption = None
        while self._running:
            try:
                stream = self._running[-1][1]
                stream.device.run(stream.device.driver.attempt, "cuStreamSynchronize", stream.handle)
                self._running.pop()
                stream.give_back()
            except FarlaneError:
                # Its context is gone, and its copies with it.
                self._running.pop()
            except BaseException as error:
                # A second Ctrl-C must not hand back memory that is still being written.
                interruption = error
        if interruption:
            raise interruption


def copy_pieces(slot: Buffer, offset: int, addresses: array[int], lengths: array[int], *, into_slot: bool) -> None:
    """One copy, which has landed when it returns. Any thread may call it, and the GIL is released."""
    with Copier() as copier:
        copier.start(slot, offset, addresses, lengths, into_slot=into_slot)


def _copy_host(slot: Buffer, offset: int, addresses: array[int], lengths: array[int], into_slot: bool) -> None:
    global _contended_until
    total_bytes = sum(lengths)
    now = time.monotonic()
    is_few = total_bytes >= _LARGE_PIECE_BYTES * len(lengths) or len(lengths) == 1
    if total_bytes <= _MAX_VECTOR_BYTES and not (is_few and now > _contended_until):
        return _copy_vectored(slot, offset, addresses, lengths, into_slot)
    start = slot.address
    for index, (address, length) in enumerate(zip(addresses, lengths, strict=True)):
        if into_slot:
            ctypes.memmove(start + offset, address, length)
        else:
            ctypes.memmove(address, start + offset, length)
        offset += length
        before, now = now, time.monotonic()
        if now - before > _CONTENDED_SECONDS + length / 1e9 and total_bytes <= _MAX_VECTOR_BYTES:
            _contended_until = now + 0.1
            return _copy_vectored(slot, offset, addresses[index + 1 :], lengths[index + 1 :], into_slot)
    return None


def _copy_vectored(slot: Buffer, offset: int, addresses: array[int], lengths: array[int], into_slot: bool) -> None:
    vectors = addresses * 2
    vectors[0::2], vectors[1::2] = addresses, lengths
    for first in range(0, len(lengths), _IOV_MAX):
        some = lengths[first : first + _IOV_MAX]
        wanted = sum(some)
        copy = _pwritev if into_slot else _preadv
        copied = copy(slot._mapping.descriptor, vectors.buffer_info()[0] + 16 * first, len(some), offset)
        if copied < 0 and ctypes.get_errno() != errno.EFAULT:
            raise FarlaneError("SYSTEM_ERROR", f"cannot copy the bytes: {os.strerror(ctypes.get_errno())}")
        if copied != wanted:
            raise invalid(f"an address leads to no memory that this process can {'read' if into_slot else 'write'}")
        offset += wanted


class Slots:
    """It makes more rather than waits, so that no call is held up by another."""

    def __init__(self) -> None:
        # By size. A list's own methods need no lock.
        self._idle: dict[int, list[Buffer]] = {}

    def take(self, byte_length: int) -> Buffer:
        size = max(SLOT_BYTES, 1 << (byte_length - 1).bit_length())
        try:
            return self._idle[size].pop()
        except (KeyError, IndexError):
            return Buffer._allocate(size)

    def give_back(self, slot: Buffer) -> None:
        """Only once the agent has answered for it. Any other is left to the collector."""
        if len(slot) + sum(size * len(slots) for size, slots in list(self._idle.items())) <= _MAX_IDLE_BYTES:
            self._idle.setdefault(len(slot), []).append(slot)

    def copy(self, copies: Sequence[tuple[int, int, int]]) -> None:
        """Within this process, where either side may be on a GPU. Each is a destination, a source and a length."""
        destinations, sources, lengths = (array("Q", [each[side] for each in copies]) for side in range(3))
        slot = self.take(sum(lengths))
        copy_pieces(slot, 0, sources, lengths, into_slot=True)
        copy_pieces(slot, 0, destinations, lengths, into_slot=False)
        self.give_back(slot)

    def clear(self) -> None:
        self._idle = {}
