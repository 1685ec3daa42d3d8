"""The copies of what is published, in shared memory that later steps use again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from .._agent.connection import Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._memory.buffer import Buffer
from .tensors import Tensor, copy_tensors, pieces_of

# Where the tensors come one by one, each buffer is as large as all before it, within these bounds.
_LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES = 4 * 2**20, 4 * 2**30


class Publisher:
    def __init__(self, session: Session) -> None:
        self._session = session
        # By name: what is on offer, or has been released since the last call. A call takes out what it works with.
        self._buffers: dict[str, list[Buffer]] = {}

    def publish(self, name: str, groups: Iterable[Sequence[Tensor]], options: Fields, deadline: Deadline) -> Fields:
        """It copies each group before it asks for the next, whose tensors may then lie in the same memory."""
        described: list[Fields] = []
        addresses: list[int] = []
        lengths: list[int] = []
        with self._released(name, deadline) as (released, kept):
            buffer, offset, total_bytes = None, 0, 0
            for group in groups:
                byte_length = sum(tensor.byte_length for tensor in group)
                if buffer is None or offset + byte_length > len(buffer):
                    new_bytes = max(byte_length, _LEAST_BUFFER_BYTES, min(total_bytes, _MOST_BUFFER_BYTES))
                    buffer, offset = self._take(released, byte_length, new_bytes, deadline), 0
                    kept.append(buffer)
                copy_tensors(group, buffer, offset, deadline, into_buffer=True)
                for tensor in group:
                    described.append(_describe(tensor))
                    addresses.append(buffer.address + offset)
                    lengths.append(tensor.byte_length)
                    offset += tensor.byte_length
                total_bytes += byte_length
            request = {"op": "store.publish", "name": name, "tensors": described, "options": options}
            result: Fields = self._session.ask(request, deadline, pieces_of(addresses, lengths)).fields["result"]
            return result

    def free_released(self, name: str, deadline: Deadline) -> None:
        with self._released(name, deadline):
            pass

    def clear(self) -> None:
        self._buffers = {}

    @contextlib.contextmanager
    def _released(self, name: str, deadline: Deadline) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
        """Gives the buffers that the store no longer reads, which are freed afterwards, and those to keep."""
        kept = self._buffers.pop(name, [])
        released: list[Buffer] = []
        try:
            if kept:
                request = {"op": "store.isPublished", "memories": [buffer._mapping.id for buffer in kept]}
                states = list(zip(kept, self._session.ask(request, deadline).fields["result"], strict=True))
                kept = [buffer for buffer, is_published in states if is_published]
                released = [buffer for buffer, is_published in states if not is_published]
            yield released, kept
        finally:
            if kept:
                self._buffers.setdefault(name, []).extend(kept)
            for buffer in released:
                buffer.close()

    def _take(self, released: list[Buffer], byte_length: int, new_bytes: int, deadline: Deadline) -> Buffer:
        """The first that fits, so that a step with the tensors of the last one touches no new page."""
        for index, buffer in enumerate(released):
            if len(buffer) >= byte_length:
                return released.pop(index)
        buffer = Buffer._allocate(new_bytes)
        buffer._mapping.share_with(self._session, deadline)
        return buffer


def _describe(tensor: Tensor) -> Fields:
    if not tensor.dtype:
        return {"name": tensor.name}
    fields = {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.whole_shape or tensor.shape}
    return {**fields, "slice": tensor.slice._asdict()} if tensor.slice else fields
