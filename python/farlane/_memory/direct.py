"""GPUDirect: GPU memory that the agent's cards reach by themselves, once real bytes have shown that they do."""

from __future__ import annotations

import bisect
import contextlib
import logging
import os
import threading
from array import array
from collections.abc import Sequence
from ctypes import c_uint64

from .._agent.deadline import Deadline
from .._agent.session import Session
from .._cuda import dmabuf
from .._cuda.driver import Device
from .._cuda.ranges import Range, Ranges
from .._errors import FarlaneError, invalid
from .buffer import new_memory_id
from .slots import Slots, copy_pieces

_PROBE_BYTES = 2**16
# A smaller allocation is cut from a block that it shares, and need not begin on a page.
_PROBE_ALLOCATION_BYTES = 2 * 2**20
_INVERTED = bytes(range(255, -1, -1))

_log = logging.getLogger("farlane")


class Registration:
    """A range that stays registered until it is closed, or its node is. It keeps its tensor alive."""

    def __init__(self, direct: GpuDirect, start: int, end: int, owner: object) -> None:
        self._start = start
        self._end = end
        self._direct = direct
        self._owner = owner
        # The agent's number for it, and the buffer ids of the memory that the agent has, by address.
        self._id: int | None = None
        self._buffer_ids: dict[int, int] = {}
        self._to_flush: Device | None = None

    @property
    def is_direct(self) -> bool:
        """Whether cards reach it. Otherwise its bytes go through the host's memory."""
        return self._id is not None

    @property
    def _needs_flush(self) -> bool:
        return self._to_flush is not None

    def _flush(self) -> None:
        """After a card has written it."""
        if self._to_flush:
            dmabuf.flush(self._to_flush)

    def close(self, *, timeout: float | None = None) -> None:
        """Once it has returned, no card touches the memory."""
        self._direct.unregister(self, Deadline(timeout))

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _is_stale(self, met: Sequence[Range]) -> bool:
        """A dma-buf goes on pointing at the old pages when the addresses get new ones."""
        return any(
            self._buffer_ids.get(each.start) != each.buffer_id
            for each in met
            if each.start < self._end and self._start < each.end
        )


class GpuDirect:
    """The registrations of one session."""

    def __init__(self, session: Session, slots: Slots) -> None:
        self._session = session
        self._slots = slots
        self._lock = threading.Lock()
        # By address, and replaced as a whole, so that calls need no lock.
        self.registrations: list[Registration] = []
        # For each GPU that has been probed, why cards cannot use it, or None.
        self._refusals: dict[Device, FarlaneError | None] = {}
        self._has_warned = False

    def register(self, address: int, byte_length: int, deadline: Deadline, owner: object = None) -> Registration:
        """Host memory is taken too, and nothing is done with it."""
        self._session.check_open()
        registration = Registration(self, address, address + byte_length, owner)
        ranges = Ranges.if_loaded()
        if not ranges or not byte_length or not ranges.is_on_gpu(address, byte_length):
            return registration
        with self._lock:
            for other in self.registrations:
                if other._start < registration._end and address < other._end:
                    if not other._is_stale(ranges.met()):
                        raise invalid(f"the {byte_length} bytes at {address:#x} overlap some that are registered")
                    self._remove(other, deadline)
            self._share(registration, ranges, deadline)
            if registration.is_direct:
                self.registrations = sorted([*self.registrations, registration], key=lambda each: each._start)
        return registration

    def unregister(self, registration: Registration, deadline: Deadline) -> None:
        with self._lock:
            self._remove(registration, deadline)
        registration._owner = None

    def covering(
        self, addresses: Sequence[int], lengths: Sequence[int], deadline: Deadline, ranges: Ranges | None = None
    ) -> set[Registration] | None:
        """Those that hold the pieces, or None unless cards reach all. Memory that was remapped is exported again."""
        registrations = self.registrations
        ranges = ranges or (Ranges.if_loaded() if registrations else None)
        if not ranges:
            return None
        used: set[Registration] = set()
        # The last bounds within which all is known to be registered and current.
        start = end = 0
        for address, length in zip(addresses, lengths, strict=True):
            if start <= address and address + length <= end:
                continue
            index = bisect.bisect_right(registrations, address, key=lambda each: each._start) - 1
            if index < 0 or address + length > (found := registrations[index])._end:
                return None
            under = list(ranges.across(address, length)) if length and ranges.at(address).is_on_gpu else None
            if under and found._is_stale(under):
                self._renew(found, under, ranges, deadline)
            if not under or not found.is_direct:
                return None
            used.add(found)
            start, end = max(found._start, under[0].start), min(found._end, under[-1].end)
        return used or None

    def flush(self, registrations: set[Registration]) -> None:
        """One call for each GPU serves all of them."""
        for registration in {each._to_flush: each for each in registrations}.values():
            registration._flush()

    def clear(self) -> None:
        """Once the session has ended, and the agent has let go."""
        for registration in self.registrations:
            registration._id = None
        self.registrations = []

    def _renew(self, registration: Registration, under: list[Range], ranges: Ranges, deadline: Deadline) -> None:
        with self._lock:
            if registration.is_direct and registration._is_stale(under):
                self._free(registration, deadline)
                self._share(registration, ranges, deadline)

    def _remove(self, registration: Registration, deadline: Deadline) -> None:
        self._free(registration, deadline)
        self.registrations = [each for each in self.registrations if each is not registration]

    def _free(self, registration: Registration, deadline: Deadline) -> None:
        if registration._id is not None:
            try:
                self._session.ask({"op": "memory.free", "memory": registration._id}, deadline)
            except FarlaneError as error:
                if error.code not in ("CLOSED", "PEER_UNREACHABLE"):
                    raise
            registration._id = None

    def _share(self, registration: Registration, ranges: Ranges, deadline: Deadline) -> None:
        """Whatever keeps the cards from it leaves it to be staged."""
        address, byte_length = registration._start, registration._end - registration._start
        try:
            under = list(ranges.across(address, byte_length))
            device = ranges.device_of(under[0])
            if device not in self._refusals:
                self._refusals[device] = self._try_out(device, deadline)
            if refusal := self._refusals[device]:
                raise FarlaneError(refusal.code, refusal.message)
            registration._to_flush = device if dmabuf.needs_flush(device) else None
            registration._id = self._export(device, address, byte_length, under, deadline)
            registration._buffer_ids = {each.start: each.buffer_id for each in under}
        except FarlaneError as error:
            self._raise_unless_refusal(error, deadline)
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "Farlane: GPUDirect is not used for the %d bytes at %#x, which go through the host's memory: %s. "
                    "`farlane doctor` says what this host lacks.",
                    *(byte_length, address, error.message),
                )

    def _raise_unless_refusal(self, error: FarlaneError, deadline: Deadline) -> None:
        self._session.check_open()
        if error.code == "TIMEOUT" and deadline.seconds_left() == 0:
            raise error

    def _export(self, device: Device, address: int, byte_length: int, under: list[Range], deadline: Deadline) -> int:
        memory = new_memory_id()
        request = {"op": "memory.share", "memory": memory, "address": address, "byteLength": byte_length}
        request |= {"dmabuf": True, "pciAddress": device.pci_address()}
        descriptor, offset = dmabuf.export(device, address, byte_length, under)
        try:
            self._session.ask_with_descriptor({**request, "offset": offset}, descriptor, deadline)
        except BaseException:
            self._session.tell({"op": "memory.free", "memory": memory})
            raise
        finally:
            os.close(descriptor)
        return memory

    def _try_out(self, device: Device, deadline: Deadline) -> FarlaneError | None:
        try:
            if "rdma" not in self._session.engine["transports"]:
                raise FarlaneError("UNSUPPORTED", "the agent does not use RDMA")
            dmabuf.check_support(device)
            self._probe(device, deadline)
        except FarlaneError as error:
            self._raise_unless_refusal(error, deadline)
            return FarlaneError(error.code, f"on GPU {device.ordinal}, {error.message}")
        return None

    def _probe(self, device: Device, deadline: Deadline) -> None:
        """On memory of our own. The agent has a card read it, and write it back inverted."""
        driver = device.driver
        pattern = os.urandom(_PROBE_BYTES)
        slot = self._slots.take(_PROBE_BYTES)
        with contextlib.ExitStack() as stack:
            address = device.run(driver.output, "cuMemAlloc_v2", c_uint64, _PROBE_ALLOCATION_BYTES)
            stack.callback(device.run, driver.attempt, "cuMemFree_v2", address)
            piece = array("Q", [address]), array("Q", [_PROBE_BYTES])
            slot[:_PROBE_BYTES] = pattern
            copy_pieces(slot, 0, *piece, into_slot=False)
            memory = self._export(device, address, _PROBE_BYTES, [Ranges(driver).at(address)], deadline)
            stack.callback(self._session.tell, {"op": "memory.free", "memory": memory})
            read = self._session.ask({"op": "memory.probe", "memory": memory}, deadline, is_direct=True).binary
            if dmabuf.needs_flush(device):
                dmabuf.flush(device)
            copy_pieces(slot, 0, *piece, into_slot=True)
            self._session.ask({"op": "memory.free", "memory": memory}, deadline)
        written = slot[:_PROBE_BYTES]
        self._slots.give_back(slot)
        if read != pattern:
            raise FarlaneError("UNSUPPORTED", "a card has read other bytes than it holds")
        if written != pattern.translate(_INVERTED):
            raise FarlaneError("UNSUPPORTED", "a card's writes did not arrive, as behind an IOMMU that translates")
