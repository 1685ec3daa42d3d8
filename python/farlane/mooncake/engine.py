"""A stand-in for `mooncake.engine`, between two Farlane ends. docs/transfer-engine.md lists its calls."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import enum
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import ParamSpec

from .._agent.connection import timed_out
from .._agent.deadline import Deadline
from .._errors import FarlaneError, invalid
from .._memory.buffer import Buffer, whole_number
from .._memory.spans import numbers_of
from .._transfers.background import Background
from .._transfers.running import RunningBatches
from .._transfers.transfers import Batch, Range, Transfers
from .codes import report, warn_once
from .registered import RegisteredBuffers
from .settings import connect_on_free_port, ports_to_try, split_host

Arguments = ParamSpec("Arguments")

_FAILED = -1
_NOT_REGISTERED = -3
_OVERLAPPED = -7
_UNREACHABLE = -102
_NO_SERVICE = "P2PHANDSHAKE"
# What Mooncake takes for a name that has no port.
_DEFAULT_PORT = 12001
_PORT_RANGE = {"MC_MIN_RPC_PORT": 15000, "MC_MAX_RPC_PORT": 17000}


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


class InnerTransferEngine:
    """What `get_engine` gives for a store's `setup`, which has an agent of its own and needs nothing of it."""


def _failing_with(failure: int, **by_code: int) -> Callable[[Callable[Arguments, int]], Callable[Arguments, int]]:
    """Logs the cause of a call's failure, and gives Mooncake's number for it."""

    def decorate(call: Callable[Arguments, int]) -> Callable[Arguments, int]:
        @functools.wraps(call)
        def reporting(*arguments: Arguments.args, **named: Arguments.kwargs) -> int:
            try:
                return call(*arguments, **named)
            except FarlaneError as error:
                report(call.__name__, error)
                return by_code.get(error.code, failure)

        return reporting

    return decorate


@functools.lru_cache(maxsize=4096)
def _address_of(name: str) -> str:
    host, port = split_host("the peer's name", name)
    return f"{host}:{port or _DEFAULT_PORT}"


def _timeout_seconds() -> float:
    text = os.environ.get("MC_TRANSFER_TIMEOUT") or "30"
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise invalid(f"MC_TRANSFER_TIMEOUT must be a number of seconds above 0, not {text!r:.80}")
    return float(text)


class TransferEngine:
    """Calls block, can come from many threads, and give a number for a failure, whose cause they log."""

    TransferOpcode = TransferOpcode

    def __init__(self) -> None:
        self._started: Transfers | None = None
        self._port = 0
        self._timeout_seconds = 0.0
        self._registered = RegisteredBuffers()
        # So that the agent sees registrations in the order in which we have checked them.
        self._registering = threading.RLock()
        self._managed: dict[int, Buffer] = {}
        self._background = Background()
        self._running = RunningBatches()
        self._batch_ids = itertools.count(1)
        self._batches: dict[int, Future[None]] = {}

    @_failing_with(_FAILED)
    def initialize(self, local_hostname: str, metadata_server: str, protocol: str, device_name: str) -> int:
        if self._started:
            raise invalid("the engine has been initialized already")
        self._timeout_seconds = _timeout_seconds()
        host, port = split_host("local_hostname", local_hostname)
        if metadata_server == _NO_SERVICE:
            ports = ports_to_try(port, _PORT_RANGE)
        else:
            warn_once("a TransferEngine uses no metadata service: peers reach it at the host and port of its name")
            ports = [port or _DEFAULT_PORT]
        protocol = "tcp" if os.environ.get("MC_FORCE_TCP") else protocol
        # Peers know it by its port, so it cannot share the host's agent.
        node = connect_on_free_port(host, ports, protocol, device_name, agent="", metadata=False)
        try:
            self._started = Transfers(node._session, self._deadline())
        except BaseException:
            node.close()
            raise
        # At exit it must run before the sessions close, each of which would wait for its serving thread.
        atexit.register(weakref.finalize(self, self._started.close))
        self._port = int(node.address.rpartition(":")[2])
        return 0

    def initialize_ext(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str, metadata_type: str
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    def get_rpc_port(self) -> int:
        return self._port

    def get_engine(self) -> InnerTransferEngine | None:
        return InnerTransferEngine() if self._started else None

    @_failing_with(_FAILED, PEER_UNREACHABLE=_UNREACHABLE, TIMEOUT=_UNREACHABLE)
    def send_probe(self, peer_server_name: str) -> int:
        self._transfers.probe(_address_of(peer_server_name), self._deadline())
        return 0

    @_failing_with(0)
    def get_first_buffer_address(self, segment_name: str) -> int:
        return self._transfers.probe(_address_of(segment_name), self._deadline()) or 0

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory([buffer_addr], [capacity])

    @_failing_with(_FAILED, NAME_IN_USE=_OVERLAPPED)
    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        addresses, lengths = numbers_of("the addresses", buffer_addresses), numbers_of("the capacities", capacities)
        if len(addresses) != len(lengths):
            raise invalid(f"there are {len(addresses)} addresses and {len(lengths)} capacities")
        with self._registering:
            transfers = self._transfers
            read_only = self._registered.add_many(addresses, lengths)
            try:
                transfers.register(list(map(Range, addresses, lengths, read_only)), Deadline(None))
            except FarlaneError:
                self._registered.remove_many(addresses)
                raise
        return 0

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory([buffer_addr])

    @_failing_with(_FAILED, REGION_NOT_FOUND=_NOT_REGISTERED)
    def batch_unregister_memory(self, buffer_addresses: Sequence[int]) -> int:
        """Those that are registered go, even if some are not."""
        addresses = set(numbers_of("the addresses", buffer_addresses))
        self._running.wait_for(self._registered.ranges_at(addresses), self._deadline())
        deadline = self._deadline()
        try:
            seconds_left = deadline.seconds_left()
            if not self._registering.acquire(timeout=-1 if seconds_left is None else seconds_left):
                raise timed_out(deadline)
            known = [address for address in addresses if address in self._registered]
            self._transfers.unregister(known, self._deadline())
            self._registered.remove_many(known)
        finally:
            # Ctrl-C may have come just before it was taken, or just after. This kind of lock knows its owner.
            with contextlib.suppress(RuntimeError):
                self._registering.release()
        if unknown := addresses.difference(known):
            raise FarlaneError("REGION_NOT_FOUND", f"no buffer is registered at {min(unknown):#x}")
        return 0

    @_failing_with(0)
    def allocate_managed_buffer(self, length: int) -> int:
        buffer = Buffer._allocate(length)
        if self.register_memory(buffer.address, len(buffer)) != 0:
            return 0
        self._managed[buffer.address] = buffer
        return buffer.address

    @_failing_with(_FAILED)
    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        if buffer_addr not in self._managed:
            raise invalid(f"there is no managed buffer at {whole_number('the address', buffer_addr):#x}")
        code = self.unregister_memory(buffer_addr) if buffer_addr in self._registered else 0
        if code == 0:
            self._managed.pop(buffer_addr, None)
        return code

    @_failing_with(_FAILED)
    def write_bytes_to_buffer(self, dest_address: int, src: bytes | str, length: int) -> int:
        data = src.encode() if isinstance(src, str) else bytes(src)
        if whole_number("the length", length) > len(data):
            raise invalid(f"cannot write {length} bytes of {len(data)}")
        source = ctypes.create_string_buffer(data)
        self._registered.check([dest_address], [length], is_written=True)
        self._transfers.copy_here(dest_address, ctypes.addressof(source), length)
        return 0

    def read_bytes_from_buffer(self, source_address: int, length: int) -> bytes:
        """Bytes cannot stand for a failure, so this alone raises."""
        self._registered.check([source_address], [whole_number("the length", length)], is_written=False)
        room = ctypes.create_string_buffer(length)
        self._transfers.copy_here(ctypes.addressof(room), source_address, length)
        return room.raw

    def transfer_sync_write(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, TransferOpcode.Write)

    def transfer_sync_read(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.transfer_sync(target_hostname, buffer, peer_buffer_address, length, TransferOpcode.Read)

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: int,
        notify: None = None,
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, [buffer], [peer_buffer_address], [length], opcode, notify)

    def batch_transfer_sync_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, TransferOpcode.Write)

    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(target_hostname, buffers, peer_buffer_addresses, lengths, TransferOpcode.Read)

    @_failing_with(_FAILED)
    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        notify: None = None,
        transport_hint: str = "",
    ) -> int:
        if notify is not None:
            raise FarlaneError("UNSUPPORTED", "a transfer cannot carry a notification")
        batch = self._batch(target_hostname, buffers, peer_buffer_addresses, lengths, opcode)
        try:
            self._running.add(batch)
            self._transfers.move(batch, self._deadline(sum(batch.lengths)))
        finally:
            self._running.discard(batch)
        return 0

    def batch_transfer_async_write(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, TransferOpcode.Write)

    def batch_transfer_async_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, buffers, peer_buffer_addresses, lengths, TransferOpcode.Read)

    def transfer_submit_write(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int, transport_hint: str = ""
    ) -> int:
        return self.batch_transfer_async_write(target_hostname, [buffer], [peer_buffer_address], [length])

    @_failing_with(0)
    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        transport_hint: str = "",
    ) -> int:
        """Gives the batch's id, once the peer is known to have registered all of it."""
        batch = self._batch(target_hostname, buffers, peer_buffer_addresses, lengths, opcode)
        deadline = self._deadline(sum(batch.lengths))
        # What the threads hold must not keep the engine from being collected.
        running = self._running
        try:
            running.add(batch)
            move = functools.partial(self._transfers.move, batch, deadline, self._transfers.find(batch, deadline))
            moving = self._background.submit(batch.peer, move)
            moving.add_done_callback(lambda _: running.discard(batch))
        except BaseException:
            running.discard(batch)
            raise
        batch_id = next(self._batch_ids)
        self._batches[batch_id] = moving
        return batch_id

    def get_batch_transfer_status(self, batch_ids: Sequence[int]) -> int:
        """Waits for all, also after one has failed, so that none touches its memory afterwards."""
        return min(map(self._finish_batch, dict.fromkeys(batch_ids)), default=0)

    def transfer_check_status(self, batch_id: int) -> int:
        """Gives 1 once it has succeeded, and 0 while it runs."""
        batch = self._batches.get(batch_id)
        return 0 if batch and not batch.done() else self._finish_batch(batch_id) or 1

    @property
    def _transfers(self) -> Transfers:
        if not self._started:
            raise FarlaneError("CLOSED", "the engine has not been initialized")
        return self._started

    def _deadline(self, byte_length: int = 0) -> Deadline:
        """Mooncake allows a second more for each GB."""
        return Deadline(self._timeout_seconds + byte_length / 1e9)

    def _batch(
        self, peer: str, local: Sequence[int], remote: Sequence[int], lengths: Sequence[int], opcode: int
    ) -> Batch:
        if opcode not in (TransferOpcode.Read, TransferOpcode.Write):
            raise invalid(f"the opcode must be Read or Write, not {opcode!r:.80}")
        numbers = numbers_of("buffers", local), numbers_of("addresses", remote), numbers_of("lengths", lengths)
        if len(set(map(len, numbers))) > 1:
            raise invalid("there are {} buffers, {} addresses at the peer and {} lengths".format(*map(len, numbers)))
        batch = Batch(_address_of(peer), opcode == TransferOpcode.Write, *numbers).without_empty_pieces()
        return batch._replace(is_host=self._registered.check(batch.local, batch.lengths, is_written=not batch.is_write))

    def _finish_batch(self, batch_id: int) -> int:
        try:
            if batch_id not in self._batches:
                raise invalid(f"there is no batch {batch_id!r:.80}, or its end has been reported already")
            self._batches[batch_id].result()
            code = 0
        except FarlaneError as error:
            report("a batch", error)
            code = _FAILED
        self._batches.pop(batch_id, None)
        return code
