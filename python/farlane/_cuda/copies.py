"""Starts the copies between a pinned slot and pieces on one GPU, in as few calls as its driver allows."""

from __future__ import annotations

import os
import threading
import weakref
from ctypes import byref, c_int, c_size_t

from . import declarations as cu
from .driver import Device
from .ranges import Pieces
from .streams import Stream

_BATCH_VERSION, _BATCH_V2_VERSION = 12080, 13000
# Drivers have crashed on batches of tens of thousands.
_MAX_BATCH_COPIES = 4096

_pinned: set[int] = set()
_pin_lock = threading.Lock()


def _renew_lock() -> None:
    global _pin_lock
    _pin_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def pin(device: Device, lifetime: object, address: int, byte_length: int) -> None:
    """Once, for all GPUs, and until that object is collected, which must be before the memory is unmapped."""
    if address in _pinned:
        return
    with _pin_lock:
        if address not in _pinned:
            # First, so that Ctrl-C cannot leave addresses pinned that other memory then gets.
            weakref.finalize(lifetime, _unpin, device, address).atexit = False  # type: ignore[misc]
            _pinned.add(address)
            flags = cu.CU_MEMHOSTREGISTER_PORTABLE
            if result := device.run(device.driver.attempt, "cuMemHostRegister_v2", address, byte_length, flags):
                _pinned.discard(address)
                raise device.driver.error("cuMemHostRegister_v2", result)


def _unpin(device: Device, address: int) -> None:
    """It runs before the slot is unmapped, on any thread."""
    _pinned.discard(address)
    if not device.driver.is_forked:
        device.run(device.driver.attempt, "cuMemHostUnregister", address)


def start_copies(stream: Stream, pieces: Pieces, into_slot: bool) -> None:
    """The stream's event happens once they have landed. Its context must be current."""
    driver = stream.device.driver
    if len(pieces.addresses) == 1:
        _start_one(stream, pieces, 0, into_slot)
    elif (version := driver.output("cuDriverGetVersion", c_int)) >= _BATCH_VERSION and _takes_batches(stream.device):
        for first in range(0, len(pieces.addresses), _MAX_BATCH_COPIES):
            some = Pieces(*(each[first : first + _MAX_BATCH_COPIES] for each in pieces))
            _start_batch(stream, some, into_slot, version)
    else:
        _start_rows(stream, pieces, into_slot)
    driver.call("cuEventRecord", stream.event, stream.handle)


def _takes_batches(device: Device) -> bool:
    """A batch faults, and ends the context, where a GPU has another address for a pinned slot, as under WSL."""
    return bool(device.attribute(cu.CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM))


def _start_one(stream: Stream, pieces: Pieces, index: int, into_slot: bool) -> None:
    address, place, length = pieces.addresses[index], pieces.places[index], pieces.lengths[index]
    if into_slot:
        stream.device.driver.call("cuMemcpyDtoHAsync_v2", place, address, length, stream.handle)
    else:
        stream.device.driver.call("cuMemcpyHtoDAsync_v2", address, place, length, stream.handle)


def _start_batch(stream: Stream, pieces: Pieces, into_slot: bool, version: int) -> None:
    to, source = (pieces.places, pieces.addresses) if into_slot else (pieces.addresses, pieces.places)
    lists = [each.buffer_info()[0] for each in (to, source, pieces.lengths)]
    attributes = cu.CUmemcpyAttributes(srcAccessOrder=cu.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
    arguments = (*lists, len(to), byref(attributes), byref(c_size_t(0)), 1)
    if version >= _BATCH_V2_VERSION:
        stream.device.driver.call("cuMemcpyBatchAsync_v2", *arguments, stream.handle)
    else:
        stream.device.driver.call("cuMemcpyBatchAsync", *arguments, byref(c_size_t()), stream.handle)


def _start_rows(stream: Stream, pieces: Pieces, into_slot: bool) -> None:
    """Pieces of one length at even distances in one allocation, as a page is in each layer, make one 2D copy."""
    addresses, lengths, places, range_starts = pieces
    max_pitch = stream.device.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_PITCH)
    first = 0
    while first < len(addresses):
        width, end = lengths[first], first + 1
        pitch = addresses[end] - addresses[first] if end < len(addresses) else 0
        while (
            width <= pitch <= max_pitch
            and end < len(addresses)
            and addresses[end] - addresses[end - 1] == pitch
            and lengths[end] == places[end] - places[end - 1] == width
            and range_starts[end] == range_starts[first]
        ):
            end += 1
        if end - first == 1:
            _start_one(stream, pieces, first, into_slot)
        else:
            host, gpu = ("dst", "src") if into_slot else ("src", "dst")
            sides = {
                f"{host}MemoryType": cu.CU_MEMORYTYPE_HOST,
                f"{host}Host": places[first],
                f"{host}Pitch": width,
                f"{gpu}MemoryType": cu.CU_MEMORYTYPE_DEVICE,
                f"{gpu}Device": addresses[first],
                f"{gpu}Pitch": pitch,
            }
            copy = cu.CUDA_MEMCPY2D(WidthInBytes=width, Height=end - first, **sides)
            stream.device.driver.call("cuMemcpy2DAsync_v2", byref(copy), stream.handle)
        first = end
