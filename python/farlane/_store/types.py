from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from .._agent.names import snake_cased
from .._errors import FarlaneError

Described = TypeVar("Described", bound="Checkpoint")


class Slice(NamedTuple):
    """The indexes from `start` up to `end` of one dimension of a tensor, and all of the others."""

    dim: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True, eq=False)
class TensorSlice:
    """In a state dict: a tensor that holds the indexes from `start` on of one dimension of a tensor of that `shape`."""

    tensor: Any
    _: dataclasses.KW_ONLY
    dim: int
    start: int
    shape: Sequence[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """One version of a checkpoint."""

    name: str
    version: str
    step: int | None = None
    published_at_ms: int
    amended_at_ms: int | None = None
    byte_length: int
    file_count: int
    is_unchecked: bool | None = None

    @classmethod
    def _of(cls: type[Described], fields: Mapping[str, Any], **more: Any) -> Described:
        names = {field.name for field in dataclasses.fields(Checkpoint)}
        return cls(**{name: value for name, value in snake_cased(fields).items() if name in names}, **more)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Receipt(Checkpoint):
    """What a fetch or a pull did."""

    moved_bytes: int = 0
    reused_bytes: int = 0
    bad_shard_count: int = 0
    # The bytes that each holder gave, by its address.
    holders: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)

    def _plus(self, fields: Mapping[str, Any]) -> Receipt:
        """With what one more read has done."""
        holders = Counter(self.holders)
        for holder in fields["holders"]:
            holders[holder["address"]] += holder["movedBytes"]
        return dataclasses.replace(
            self,
            moved_bytes=self.moved_bytes + fields["movedBytes"],
            reused_bytes=self.reused_bytes + fields["reusedBytes"],
            bad_shard_count=self.bad_shard_count + fields["badShardCount"],
            holders=dict(holders),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountedCheckpoint(Checkpoint):
    """A version, and how many workers have it."""

    replica_count: int


class TensorDescription(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str


class Holds(NamedTuple):
    """What a tensor holds: one version, a mix of two, or whatever it had before any fetch wrote to it."""

    state: Literal["whole", "mixed", "unknown"]
    version: str | None = None
    step: int | None = None

    def __str__(self) -> str:
        if self.state == "whole":
            return f"of version {self.version}" if self.step is None else f"of step {self.step}"
        return "partly written" if self.state == "mixed" else "as before"


class FetchError(FarlaneError):
    """A fetch into live tensors failed. It has the `code` of its cause, and `tensors` says what each one holds."""

    def __init__(self, cause: FarlaneError, tensors: dict[str, Holds]) -> None:
        counts = ", ".join(f"{count} {holds}" for holds, count in Counter(tensors.values()).items())
        super().__init__(cause.code, f"{cause.message}. The tensors are now: {counts}", cause.hint)
        self.tensors = tensors
        # So that it can be pickled.
        self.args = (cause, tensors)
