"""Has the agent move the values of one call: in place where it has the memory too, and through slots otherwise."""

from __future__ import annotations

import bisect
import itertools
import operator
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._agent.connection import Connection, Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._cuda.ranges import Ranges
from .._errors import FarlaneError, error_from
from .buffer import Buffer, Mapping, mappings
from .direct import GpuDirect, Registration
from .slots import SLOT_BYTES, Copier, Slots
from .spans import Spans

# One slot is copied while the others travel.
_SLOTS_IN_FLIGHT = 3
# A request costs about as much as copying this does, so a call is not cut finer.
LEAST_STEP_BYTES = 2**20
_MOST_STEP_BYTES = 16 * 2**20
# The link idles while a GPU copies the first step of a put or the last of a get.
_MOST_GPU_STEP_BYTES = 8 * 2**20
# RDMA does not reach the holder, or another thread has closed or renewed the registration. Staging repeats any other
# cause.
_STAGED_AFTER = ("UNSUPPORTED", "OUT_OF_RANGE", "CLOSED")


class Route(NamedTuple):
    """What one kind of call asks of the agent, which replies with `results` and perhaps `failures`, by value."""

    # Gives the request for the values with these indexes.
    request_for: Callable[[Sequence[int]], Fields]
    # The agent writes the memory, and each result is the number of bytes written, or None.
    is_written: bool
    # A larger value is refused, and no larger room is needed.
    max_value_bytes: int
    # For a transfer, each value's address at the peer. Every value then goes through a slot, a reply has no results,
    # and a call that fails waits until the agent has cancelled its steps.
    remote: array[int] | None = None


class _Step(NamedTuple):
    indexes: Sequence[int]
    spans: Spans
    slot: Buffer | None


def _step_bytes(total_bytes: int) -> int:
    """A small call goes in halves and a large one in eighths: few requests, and yet the copy overlaps the transfer."""
    return min(_MOST_STEP_BYTES, max(LEAST_STEP_BYTES, min(SLOT_BYTES, total_bytes // 2), total_bytes // 8))


class Move:
    """One call. A value that fails alone is noted among the failures of its spans."""

    def __init__(self, session: Session, slots: Slots, spans: Spans, route: Route, deadline: Deadline) -> None:
        self._session = session
        self._slots = slots
        self._spans = spans
        self._route = route
        self._deadline = deadline
        self._results: list[Any] = [None] * len(spans.counts)
        self._in_flight: dict[int, _Step] = {}
        # So that none is collected, and its address used again, while the agent works on it.
        self._kept: list[Buffer | None] = []
        # The step whose slot a GPU is still copying. It is waited for once the next one's copy has begun.
        self._copying: _Step | None = None

    def run(self, gpu_direct: GpuDirect | None = None) -> list[Any]:
        self._session.check_open()
        self._spans.wait_for_streams(self._deadline)
        direct, staged = self._sort()
        if staged and gpu_direct and gpu_direct.registrations and not self._spans.is_host:
            staged = self._move_by_cards(gpu_direct, staged)
        if direct or staged:
            with Copier(is_host=self._spans.is_host or not staged) as self._copier:
                self._session.run(self._deadline, lambda connection: self._exchange(connection, direct, staged))
        return self._results

    def _move_by_cards(self, gpu_direct: GpuDirect, indexes: Sequence[int]) -> Sequence[int]:
        """Moves the values that lie in registered GPU memory. Gives the others, and those that RDMA cannot carry."""
        spans, starts, ranges = self._spans, self._spans.starts(), Ranges.if_loaded()
        direct = []
        used: set[Registration] = set()
        for index in indexes:
            pieces = slice(starts[index], starts[index + 1])
            if found := gpu_direct.covering(spans.addresses[pieces], spans.lengths[pieces], self._deadline, ranges):
                direct.append(index)
                used |= found
        if not direct:
            return indexes
        try:
            self._session.run(self._deadline, lambda connection: self._exchange(connection, direct, ()))
        except FarlaneError as error:
            if error.code not in _STAGED_AFTER:
                raise
            # The error was the request's reply, so staging must not wait for another.
            self._in_flight.clear()
            return indexes
        finally:
            # Also after a failure, or a card's late bytes could land on what the caller writes next.
            if self._route.is_written:
                gpu_direct.flush(used)
        refused = [index for index in direct if index in spans.failures and spans.failures[index].code in _STAGED_AFTER]
        for index in refused:
            del spans.failures[index]
        return sorted({*indexes} - {*direct} | {*refused})

    def _sort(self) -> tuple[Sequence[int], Sequence[int]]:
        """Gives the values that lie wholly in shared memory, and the others."""
        spans = self._spans
        indexes: Sequence[int] = range(len(spans.counts))
        if self._route.remote is not None:
            return (), indexes
        if not self._route.is_written and max(spans.sizes, default=0) > self._route.max_value_bytes:
            self._refuse_large_values()
        if spans.failures:
            indexes = [index for index in indexes if index not in spans.failures]
        if not spans.addresses:
            return indexes, ()
        lowest, highest = min(spans.addresses), max(map(operator.add, spans.addresses, spans.lengths))
        if mapping := mappings.find(lowest, highest):
            self._share(mapping)
            return indexes, ()
        if not mappings.overlaps(lowest, highest):
            return (), indexes
        starts = spans.starts()
        sorted_out: tuple[list[int], list[int]] = ([], [])
        shared: set[Mapping] = set()
        for index in indexes:
            used = self._mappings_of(starts[index], starts[index + 1])
            sorted_out[used is None].append(index)
            shared.update(used or ())
        for mapping in shared:
            self._share(mapping)
        return sorted_out

    def _mappings_of(self, first: int, end: int) -> list[Mapping] | None:
        used: list[Mapping] = []
        for piece in range(first, end):
            address = self._spans.addresses[piece]
            after = address + self._spans.lengths[piece]
            if used and used[-1].start <= address and after <= used[-1].end:
                continue
            if not (mapping := mappings.find(address, after)):
                return None
            used.append(mapping)
        return used

    def _refuse_large_values(self) -> None:
        limit = self._route.max_value_bytes
        for index, size in enumerate(self._spans.sizes):
            if size > limit:
                message = f"a value of {size} bytes can never fit: the limit is {limit}"
                self._spans.failures[index] = FarlaneError("LIMIT_EXCEEDED", message, "Cut the value into several.")

    def _share(self, mapping: Mapping) -> None:
        self._kept.append(mapping.buffer())
        mapping.share_with(self._session, self._deadline)

    def _exchange(self, connection: Connection, direct: Sequence[int], staged: Sequence[int]) -> None:
        starts = self._spans.starts()
        if direct:
            spans = self._spans.pick(direct, starts)
            request = self._route.request_for(direct)
            if not spans.is_one_piece_each:
                request["counts"] = spans.counts
            binary = (spans.addresses + spans.lengths).tobytes()
            request_id = connection.send(request, self._deadline, binary, is_direct=True)
            self._in_flight[request_id] = _Step(direct, spans, None)
        for indexes in self._steps(staged):
            if len(self._in_flight) >= _SLOTS_IN_FLIGHT:
                self._finish_one(connection)
            self._stage(connection, indexes, self._spans.pick(indexes, starts))
        if not self._route.is_written:
            self._follow_copy(connection, None)
        while self._in_flight:
            self._finish_one(connection)
        self._follow_copy(connection, None)

    def _steps(self, indexes: Sequence[int]) -> Iterator[Sequence[int]]:
        """A value is never cut, since only the whole of it can be checked."""
        sizes = self._spans.sizes
        if len(indexes) < len(sizes):
            sizes = [sizes[index] for index in indexes]
        total_bytes = sum(sizes)
        step_bytes = min(_step_bytes(total_bytes), self._route.max_value_bytes)
        if indexes and total_bytes <= step_bytes:
            yield indexes
            return
        ends = list(itertools.accumulate(sizes))
        if step_bytes > _MOST_GPU_STEP_BYTES and self._copier.is_on_gpu(self._spans.addresses[0]):
            step_bytes = _MOST_GPU_STEP_BYTES
        first = 0
        while first < len(indexes):
            end = max(first + 1, bisect.bisect_right(ends, (ends[first - 1] if first else 0) + step_bytes))
            yield indexes[first:end]
            first = end

    def _stage(self, connection: Connection, indexes: Sequence[int], spans: Spans) -> None:
        slot = self._slots.take(sum(self._rooms(spans)))
        slot._mapping.share_with(self._session, self._deadline)
        if self._route.is_written:
            self._send(connection, _Step(indexes, spans, slot))
        else:
            self._copier.start(slot, 0, spans.addresses, spans.lengths, into_slot=True)
            self._follow_copy(connection, _Step(indexes, spans, slot))

    def _rooms(self, spans: Spans) -> list[int]:
        return spans.sizes if len(spans.sizes) > 1 else [min(spans.sizes[0], self._route.max_value_bytes)]

    def _send(self, connection: Connection, step: _Step) -> None:
        assert step.slot is not None
        rooms = self._rooms(step.spans)
        binary = array("Q", [*itertools.accumulate(rooms[:-1], initial=step.slot.address), *rooms])
        if (remote := self._route.remote) is not None:
            binary += remote[step.indexes[0] : step.indexes[-1] + 1]
        request = self._route.request_for(step.indexes)
        self._in_flight[connection.send(request, self._deadline, binary.tobytes(), is_direct=remote is not None)] = step

    def _follow_copy(self, connection: Connection, begun: _Step | None) -> None:
        """Goes on with the step whose copy began before that one's, and with that one too if its copy has ended."""
        earlier, self._copying = self._copying, None
        for step in (earlier, begun):
            if step is None or step.slot is None:
                continue
            if step is begun and self._copier.is_running(step.slot):
                self._copying = step
                return
            self._copier.wait(step.slot)
            if self._route.is_written:
                self._slots.give_back(step.slot)
            else:
                self._send(connection, step)

    def _finish_one(self, connection: Connection) -> None:
        reply = connection.receive(self._deadline)
        indexes, spans, slot = step = self._in_flight.pop(reply.id)
        results = reply.fields.get("results", spans.sizes)
        if isinstance(indexes, range):
            self._results[indexes.start : indexes.stop] = results
        else:
            for index, result in zip(indexes, results, strict=True):
                self._results[index] = result
        for failure in reply.fields.get("failures", ()):
            self._spans.failures[indexes[failure["index"]]] = error_from(failure["error"])
        if slot is None:
            return
        if self._route.is_written:
            _copy_out(self._copier, slot, spans, results)
            self._follow_copy(connection, step)
        else:
            self._slots.give_back(slot)


def _copy_out(copier: Copier, slot: Buffer, spans: Spans, written: list[int | None]) -> None:
    """Only the bytes that were written leave the slot, whose other bytes are those of earlier calls."""
    if written == spans.sizes:
        return copier.start(slot, 0, spans.addresses, spans.lengths, into_slot=False)
    starts = spans.starts()
    offsets = [0, *itertools.accumulate(spans.sizes)]
    first = 0
    # Each run of values that fill their room is one copy.
    short = [index for index, size in enumerate(written) if size != spans.sizes[index]]
    for end in [*short, len(written)]:
        addresses, lengths = spans.addresses[starts[first] : starts[end]], spans.lengths[starts[first] : starts[end]]
        left = (written[end] or 0) if end < len(written) else 0
        for piece in itertools.count(starts[end]):
            if not left:
                break
            addresses.append(spans.addresses[piece])
            lengths.append(min(left, spans.lengths[piece]))
            left -= lengths[-1]
        if lengths:
            copier.start(slot, offsets[first], addresses, lengths, into_slot=False)
        first = end + 1
    return None
