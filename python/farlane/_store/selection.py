"""Tensors of one version that the agent has checked, and the ways to read them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from .._agent.connection import Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._errors import FarlaneError
from .._memory.buffer import Buffer
from .._memory.slots import Slots
from .tensors import pieces_of
from .types import Holds, Receipt

BATCH_BYTES = 64 * 2**20
# After a failure, whose own deadline may have passed.
_HOLDS_SECONDS = 0.4


class Selection:
    """The agent lets go of it at the end of its `with`."""

    def __init__(self, session: Session, request: Fields, deadline: Deadline) -> None:
        opened = session.ask({"op": "store.select", **request}, deadline).fields
        self._session = session
        self._id: int = opened["selection"]
        self.tensors: list[Fields] = opened["tensors"]
        # Of all reads so far.
        self.receipt = Receipt._of(opened["checkpoint"])

    def read(self, addresses: Sequence[int], lengths: Sequence[int], deadline: Deadline, *, share: bool) -> None:
        """The first tensors. When it has returned or raised, the agent no longer writes to their memory."""
        fields = {"first": 0, "count": len(lengths), "share": share}
        self._add(self._ask("store.read", fields, deadline, pieces_of(addresses, lengths), is_direct=True))

    def holds(self, addresses: Sequence[int], lengths: Sequence[int]) -> list[Holds]:
        fields = {"first": 0, "count": len(lengths)}
        reply = self._ask("store.holds", fields, Deadline(_HOLDS_SECONDS), pieces_of(addresses, lengths))
        return [Holds(each["state"], each.get("version"), each.get("step")) for each in reply]

    def batches(
        self, first: int, lengths: Sequence[int], slots: Slots, deadline: Deadline | float | None
    ) -> Iterator[tuple[range, Buffer]]:
        """
        Yields the indexes of some tensors, and a slot that holds them until the next is asked for. Meanwhile the next
        batch is on its way. A number in place of the deadline is the timeout of each wait.
        """
        arriving: tuple[range, Buffer] | None = None
        for indexes in [*_cut(first, lengths), None]:
            limit = deadline if isinstance(deadline, Deadline) else Deadline(deadline)
            arrived, arriving = arriving, None
            if arrived:
                self._add(self._ask("store.waitForRead", {}, limit))
            if indexes:
                some = lengths[indexes.start : indexes.stop]
                arriving = indexes, slots.take(sum(some))
                arriving[1]._mapping.share_with(self._session, limit)
                pieces = pieces_of(itertools.accumulate(some[:-1], initial=arriving[1].address), some)
                self._ask("store.readAhead", {"first": indexes.start, "count": len(some)}, limit, pieces)
            if arrived:
                yield arrived
                slots.give_back(arrived[1])

    def count(self, count_as: str | bool | None, deadline: Deadline) -> None:
        """The tensors are there, so nothing that goes wrong here makes the call fail."""
        if count_as is not False:
            with contextlib.suppress(FarlaneError):
                self._ask("store.count", {"countAs": count_as} if count_as else {}, deadline)

    def __enter__(self) -> Selection:
        return self

    def __exit__(self, *details: object) -> None:
        # The collector may end a stream that was left unfinished, so it must not wait.
        self._session.tell({"op": "release", "resource": self._id})

    def _ask(self, op: str, fields: Fields, deadline: Deadline, binary: bytes = b"", *, is_direct: bool = False) -> Any:
        request = {"op": op, "selection": self._id, **fields}
        return self._session.ask(request, deadline, binary, is_direct=is_direct).fields.get("result")

    def _add(self, fields: Fields) -> None:
        self.receipt = self.receipt._plus(fields)


def _cut(first: int, lengths: Sequence[int]) -> Iterator[range]:
    byte_length = 0
    for index in range(first, len(lengths)):
        if index > first and byte_length + lengths[index] > BATCH_BYTES:
            yield range(first, index)
            first, byte_length = index, 0
        byte_length += lengths[index]
    if first < len(lengths):
        yield range(first, len(lengths))
