from __future__ import annotations

import contextlib
import functools
import operator
import threading
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._agent.connection import Connection, Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._cuda.ranges import Ranges
from .._errors import FarlaneError
from .._memory.buffer import Buffer, Mapping, mappings
from .._memory.direct import GpuDirect, Registration
from .._memory.moving import LEAST_STEP_BYTES, Move, Route
from .._memory.slots import SLOT_BYTES, Slots
from .._memory.spans import Spans
from .serving import start_serving

# For the peers' transfers. One takes memory only once it has been needed.
_SERVING_SLOTS = 16
_CLOSE_SECONDS = 5.0


class Range(NamedTuple):
    address: int
    length: int
    is_read_only: bool


class Batch(NamedTuple):
    """Piece i moves between `local[i]` here and `remote[i]` at the peer. To be moved, none may be empty."""

    peer: str
    is_write: bool
    local: array[int]
    remote: array[int]
    lengths: array[int]
    # No local piece is on a GPU.
    is_host: bool = False

    def without_empty_pieces(self) -> Batch:
        return self.in_pieces_of(2**64) if 0 in self.lengths else self

    def in_pieces_of(self, most_bytes: int) -> Batch:
        cut = self._replace(local=array("Q"), remote=array("Q"), lengths=array("Q"))
        for local, remote, length in zip(self.local, self.remote, self.lengths, strict=True):
            for offset in range(0, length, most_bytes):
                cut.local.append(local + offset)
                cut.remote.append(remote + offset)
                cut.lengths.append(min(most_bytes, length - offset))
        return cut


class Transfers:
    """Lets peers reach what is registered, and reaches theirs. The session is its own, and ends with it."""

    def __init__(self, session: Session, deadline: Deadline) -> None:
        self._session = session
        self._slots = Slots()
        # Until it is set, no copy for a peer needs to look for the driver, which is slow where there is none.
        self._has_gpu_memory = threading.Event()
        self._gpu = GpuDirect(session, self._slots)
        # By the address that is registered in each. Callers keep only the address.
        self._kept: dict[int, Buffer | Registration | None] = {}
        serving_slots = [Buffer._allocate(SLOT_BYTES) for _ in range(_SERVING_SLOTS)]
        for slot in serving_slots:
            slot._mapping.share_with(session, deadline)
        pieces = array("Q", [slot.address for slot in serving_slots] + [SLOT_BYTES] * _SERVING_SLOTS)
        self._id: int = session.ask({"op": "transfers.open"}, deadline, pieces.tobytes()).fields["transfers"]
        self._thread = start_serving(session, self._id, serving_slots, self._has_gpu_memory)

    def register(self, ranges: Sequence[Range], deadline: Deadline) -> None:
        """All of them, or none. The caller has checked that the memory is there."""
        kept: dict[int, Buffer | Registration | None] = {}
        listed = []
        gpu = Ranges.if_loaded()
        with contextlib.ExitStack() as on_failure:
            for address, length, is_read_only in ranges:
                if mapping := mappings.find(address, address + length):
                    kept[address] = mapping.buffer()
                    mapping.share_with(self._session, deadline)
                    is_shared = True
                elif gpu and gpu.is_on_gpu(address, length):
                    self._has_gpu_memory.set()
                    kept[address] = on_gpu = on_failure.enter_context(self._gpu.register(address, length, deadline))
                    # We would not hear of a peer's write, and so could not flush after it.
                    is_shared = on_gpu.is_direct and not on_gpu._needs_flush
                else:
                    is_shared = False
                listed.append({"address": address, "length": length, "isShared": is_shared, "isReadOnly": is_read_only})
            self._ask("register", {"ranges": listed}, deadline)
            on_failure.pop_all()
        self._kept.update(kept)

    def unregister(self, addresses: Sequence[int], deadline: Deadline) -> None:
        """Once it has returned, no peer touches that memory. If it raises, it can be called again."""
        self._ask("unregister", {"addresses": list(addresses)}, deadline)
        for address in addresses:
            if isinstance(kept := self._kept.get(address), Registration):
                self._gpu.unregister(kept, deadline)
            self._kept.pop(address, None)

    def probe(self, peer: str, deadline: Deadline) -> int | None:
        """Gives the address of the oldest buffer that the peer has registered, if there is one."""
        return self._ask("probe", {"peer": peer}, deadline).get("firstAddress")

    def find(self, batch: Batch, deadline: Deadline) -> Fields:
        """Raises unless the peer has registered all the pieces. What it gives ties a `move` to those registrations."""
        request, binary = self._find_request(batch)
        as_of: Fields = self._session.ask(request, deadline, binary).fields["asOf"]
        return as_of

    def move(self, batch: Batch, deadline: Deadline, as_of: Fields | None = None) -> None:
        """The caller has checked that the local memory is there. However it ends, nothing touches that afterwards."""
        if not batch.lengths:
            return
        reply = self._move_in_place(batch, deadline, as_of)
        if reply is not None:
            if "needsSlots" not in reply:
                return
            as_of = reply["asOf"]
        if as_of or sum(batch.lengths) <= LEAST_STEP_BYTES:
            self._move_staged(batch, deadline, lambda: as_of)
            return

        # Of several steps none may begin unless all can, and all must reach the same registrations. The agent looks
        # them up while the first step is copied.
        def find_and_move(connection: Connection) -> None:
            request, binary = self._find_request(batch)
            connection.send(request, deadline, binary)
            self._move_staged(batch, deadline, functools.cache(lambda: connection.receive(deadline).fields["asOf"]))

        self._session.run(deadline, find_and_move)

    def copy_here(self, destination: int, source: int, length: int) -> None:
        """Within this process, where either may be on a GPU."""
        if length:
            self._slots.copy([(destination, source, length)])

    def close(self) -> None:
        """It may run in the collector, on any thread."""
        # The session's close would wait for the serving thread's call, which ends only with this.
        with contextlib.suppress(FarlaneError):
            self._session.release(self._id, Deadline(_CLOSE_SECONDS))
        self._session.close()
        if self._thread is not threading.current_thread():
            self._thread.join(_CLOSE_SECONDS)
        self._gpu.clear()
        self._slots.clear()
        self._kept.clear()

    def _request(self, name: str, batch: Batch) -> Fields:
        return {"op": f"transfers.{name}", "transfers": self._id, "peer": batch.peer, "isWrite": batch.is_write}

    def _find_request(self, batch: Batch) -> tuple[Fields, bytes]:
        return self._request("find", batch), (batch.remote + batch.lengths).tobytes()

    def _move_staged(self, batch: Batch, deadline: Deadline, as_of: Callable[[], Fields | None]) -> None:
        if max(batch.lengths) > LEAST_STEP_BYTES:
            batch = batch.in_pieces_of(LEAST_STEP_BYTES)
        request = {**self._request("move", batch), "isSlot": True}
        route = Route(lambda _: {**request, "asOf": as_of()}, not batch.is_write, SLOT_BYTES, batch.remote)
        spans = Spans.of_arrays(batch.local, batch.lengths, None, is_host=batch.is_host)
        Move(self._session, self._slots, spans, route, deadline).run()

    def _move_in_place(self, batch: Batch, deadline: Deadline, as_of: Fields | None) -> Fields | None:
        """Gives the agent's reply, or None unless the agent has all the local memory."""
        used = _mappings_of(batch)
        on_gpu = None if used else self._gpu.covering(batch.local, batch.lengths, deadline)
        if not used and not on_gpu:
            return None
        for mapping in used:
            mapping.share_with(self._session, deadline)
        request = {**self._request("move", batch), "isSlot": False, "asOf": as_of}
        binary = (batch.local + batch.lengths + batch.remote).tobytes()
        try:
            return self._session.ask(request, deadline, binary, is_direct=True).fields
        finally:
            # Also after a failure, or a card's late bytes could land on what the caller writes next.
            if on_gpu and not batch.is_write:
                self._gpu.flush(on_gpu)

    def _ask(self, name: str, fields: Fields, deadline: Deadline) -> Fields:
        return self._session.ask({"op": f"transfers.{name}", "transfers": self._id, **fields}, deadline).fields


def _mappings_of(batch: Batch) -> set[Mapping]:
    """Those that the local pieces lie in, or none if any lies elsewhere."""
    mapping = mappings.find(batch.local[0], batch.local[0] + batch.lengths[0])
    if not mapping:
        return set()
    used = {mapping}
    # Most calls use one buffer, and then no line of Python runs for each piece.
    if mapping.start <= min(batch.local) and max(batch.local) + max(batch.lengths) <= mapping.end:
        return used
    for start, end in zip(batch.local, map(operator.add, batch.local, batch.lengths), strict=True):
        if not (mapping.start <= start and end <= mapping.end):
            if not (mapping := mappings.find(start, end)):
                return set()
            used.add(mapping)
    return used
