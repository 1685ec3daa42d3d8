"""Brings a version into live tensors, and keeps track of what each of them holds."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from .._agent.connection import Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._errors import FarlaneError, invalid
from .._memory.buffer import Buffer, Mapping, mappings
from .._memory.slots import Slots
from .._memory.spans import Spans
from .selection import Selection
from .tensors import Tensor, copy_tensors, naming, place_of
from .types import FetchError, Holds, Slice

_MIXED, _UNKNOWN = Holds("mixed"), Holds("unknown")


class Target(NamedTuple):
    """Memory to fetch into. Tied weights are one target with several names."""

    tensor: Tensor
    names: list[str]
    address: int
    # If it lies in memory that the agent has too.
    mapping: Mapping | None

    def describe(self) -> Fields:
        tensor = self.tensor
        fields: Fields = {"names": self.names, "dtype": tensor.dtype, "shape": tensor.shape}
        if tensor.slice:
            fields["slice"] = tensor.slice._asdict()
        if tensor.whole_shape:
            fields["wholeShape"] = tensor.whole_shape
        return fields


def read_targets(tensors: Iterable[Tensor], slices: dict[str, Slice], spans: Spans) -> list[Target]:
    """Those in shared memory come first. `spans` keeps all in place."""
    targets: dict[Hashable, Target] = {}
    unused = dict(slices)
    for tensor in tensors:
        with naming(tensor.name):
            if tensor.name in unused:
                if tensor.slice:
                    raise invalid("it is a shard, and so takes no slice")
                tensor = tensor._replace(slice=unused.pop(tensor.name))
            address, strides = place_of(tensor, spans)
        key = (address, strides, tensor.dtype, tensor.shape, tensor.slice) if tensor.byte_length else tensor.name
        mapping = mappings.find(address, address + tensor.byte_length) if tensor.is_plain else None
        targets.setdefault(key, Target(tensor, [], address, mapping)).names.append(tensor.name)
    if unused:
        raise invalid(f"slices has {next(iter(unused))!r}, which is not among the tensors")
    return sorted(targets.values(), key=lambda target: target.mapping is None)


class _Staged(NamedTuple):
    """A copy of tensors on the host, which is what the agent fetches into and serves onward."""

    buffer: Buffer
    # The name and the length of each.
    layout: list[tuple[str, int]]


class Fetcher:
    """For one name."""

    def __init__(self, session: Session, slots: Slots) -> None:
        self._session = session
        self._slots = slots
        # No two have a tensor in common. A call takes out the one that it works with.
        self._staged: dict[int, _Staged] = {}
        # By the tensor's name, with its address then.
        self._holds: dict[str, tuple[int, Holds]] = {}

    def holds_of(self, targets: Iterable[Target]) -> dict[str, Holds]:
        noted = ((name, target.address, self._holds.get(name)) for target in targets for name in target.names)
        return {name: entry[1] if entry and entry[0] == address else _UNKNOWN for name, address, entry in noted}

    def fetch(self, selection: Selection, targets: list[Target], deadline: Deadline, *, share: bool) -> None:
        direct = [target for target in targets if target.mapping]
        others = targets[len(direct) :]
        try:
            for mapping in {target.mapping for target in direct if target.mapping}:
                mapping.share_with(self._session, deadline)
            if share and others:
                return self._fetch_staged(selection, direct, others, deadline)
            if direct:
                self._read(selection, direct, [], [], deadline, share=share)
            lengths = [target.tensor.byte_length for target in targets]
            for indexes, slot in selection.batches(len(direct), lengths, self._slots, deadline):
                self._copy_out(selection, targets[indexes.start : indexes.stop], slot)
        except FarlaneError as error:
            raise FetchError(error, self.holds_of(targets)) from None

    def free_staged(self) -> None:
        self._staged = {}

    def _fetch_staged(
        self, selection: Selection, direct: list[Target], others: list[Target], deadline: Deadline
    ) -> None:
        staged = self._take_staged([target.tensor for target in others], deadline)
        lengths = [length for _, length in staged.layout]
        addresses = list(itertools.accumulate(lengths[:-1], initial=staged.buffer.address))
        try:
            self._read(selection, direct, addresses, lengths, deadline, share=True)
            self._copy_out(selection, others, staged.buffer)
        finally:
            self._staged[staged.buffer._mapping.id] = staged

    def _take_staged(self, tensors: list[Tensor], deadline: Deadline) -> _Staged:
        layout = [(tensor.name, tensor.byte_length) for tensor in tensors]
        names = {tensor.name for tensor in tensors}
        for key, staged in list(self._staged.items()):
            if any(name in names for name, _ in staged.layout) and self._staged.pop(key, None) is not None:
                if staged.layout == layout:
                    return staged
                staged.buffer.close()
        buffer = Buffer._allocate(max(1, sum(length for _, length in layout)))
        # So that only what differs from the tensors moves.
        copy_tensors(tensors, buffer, 0, deadline, into_buffer=True)
        buffer._mapping.share_with(self._session, deadline)
        return _Staged(buffer, layout)

    def _read(
        self,
        selection: Selection,
        direct: list[Target],
        staged_addresses: list[int],
        staged_lengths: list[int],
        deadline: Deadline,
        *,
        share: bool,
    ) -> None:
        addresses, lengths = [each.address for each in direct], [each.tensor.byte_length for each in direct]
        self._note(direct, itertools.repeat(_MIXED))
        try:
            selection.read(addresses + staged_addresses, lengths + staged_lengths, deadline, share=share)
        except BaseException:
            # If the agent cannot say more, they stay noted as mixed.
            with contextlib.suppress(FarlaneError):
                self._note(direct, selection.holds(addresses, lengths) if direct else ())
            raise
        self._note(direct, _whole(selection))

    def _copy_out(self, selection: Selection, targets: Sequence[Target], buffer: Buffer) -> None:
        """It has no deadline, since a timeout here would only leave tensors torn whose bytes have all arrived."""
        self._note(targets, itertools.repeat(_MIXED))
        copy_tensors([target.tensor for target in targets], buffer, 0, Deadline(None), into_buffer=False)
        self._note(targets, _whole(selection))

    def _note(self, targets: Sequence[Target], holds: Iterable[Holds]) -> None:
        for target, each in zip(targets, holds, strict=False):
            for name in target.names:
                self._holds[name] = target.address, each


def _whole(selection: Selection) -> Iterable[Holds]:
    return itertools.repeat(Holds("whole", selection.receipt.version, selection.receipt.step))
