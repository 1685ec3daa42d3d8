"""What the caller of a put can ask for, and how much of that is honoured."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from .._errors import FarlaneError, invalid, kind_of
from .codes import warn_once

_COUNTS = ("replica_num", "nof_replica_num", "dfs_replica_num", "soft_pin_ttl_ms")
# These are promises, so a put that asks for one is refused.
_REFUSED = {
    "with_hard_pin": "any value may be evicted",
    "nof_replica_num": "values lie only in memory",
    "dfs_replica_num": "values lie only in memory",
}
# These are wishes to Mooncake too, so the put goes ahead.
_WITHOUT_EFFECT = {
    "preferred_segment": "a value's place follows from its key",
    "preferred_segments": "a value's place follows from its key",
    "prefer_alloc_in_same_node": "a value's place follows from its key",
    "group_ids": "each value is placed and evicted by itself",
    "with_soft_pin": "values are evicted by their use alone",
}


class SoftPinAction(enum.IntEnum):
    PRESERVE = 0
    ENABLE = 1
    DISABLE = 2


class ObjectDataType(enum.IntEnum):
    UNKNOWN = 0
    KVCACHE = 1
    TENSOR = 2
    WEIGHT = 3
    SAMPLE = 4
    ACTIVATION = 5
    GRADIENT = 6
    OPTIMIZER_STATE = 7
    METADATA = 8
    GENERAL = 9


@dataclasses.dataclass(slots=True)
class ReplicateConfig:
    replica_num: int = 1
    nof_replica_num: int = 0
    dfs_replica_num: int = 0
    with_soft_pin: bool = False
    soft_pin_action: SoftPinAction = SoftPinAction.PRESERVE
    soft_pin_ttl_ms: int | None = None
    with_hard_pin: bool = False
    preferred_segment: str = ""
    preferred_segments: list[str] = dataclasses.field(default_factory=list)
    preferred_nof_segments: list[str] = dataclasses.field(default_factory=list)
    prefer_alloc_in_same_node: bool = False
    data_type: ObjectDataType = ObjectDataType.UNKNOWN
    group_ids: list[str] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        is_count = name in _COUNTS and (name, value) != ("soft_pin_ttl_ms", None)
        if is_count and not (hasattr(value, "__index__") and 0 <= value < 2**64):
            raise TypeError(f"{name} must be a whole number, 0 or more, not {value!r:.80}")
        object.__setattr__(self, name, value)


def replicas_of(config: ReplicateConfig | None) -> int:
    """It raises for what cannot be honoured."""
    if config is None:
        return 1
    if not isinstance(config, ReplicateConfig):
        raise invalid(f"config must be a ReplicateConfig, not {kind_of(config)}")
    for name, reason in _REFUSED.items():
        if getattr(config, name):
            raise FarlaneError("UNSUPPORTED", f"{name} cannot be honoured, since {reason}")
    for name, reason in _WITHOUT_EFFECT.items():
        if getattr(config, name):
            warn_once(f"{name} has no effect, since {reason}")
    if config.soft_pin_action == SoftPinAction.ENABLE:
        warn_once(f"soft_pin_action has no effect, since {_WITHOUT_EFFECT['with_soft_pin']}")
    elif config.soft_pin_ttl_ms is not None:
        raise invalid("soft_pin_ttl_ms goes only with SoftPinAction.ENABLE")
    return config.replica_num
