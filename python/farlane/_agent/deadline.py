from __future__ import annotations

import numbers
import time

from .._errors import invalid

# Node's timers end at 24 days. A timeout that long is as good as none.
_MAX_SECONDS = 2_000_000


class Deadline:
    """When a call gives up. With no timeout it waits for as long as the agent lives, which bounds each of its steps."""

    __slots__ = ("_at", "timeout")

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and (
            isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout >= 0
        ):
            raise invalid(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
        self.timeout = None if timeout is None or timeout > _MAX_SECONDS else float(timeout)
        self._at = None if self.timeout is None else time.monotonic() + self.timeout

    def seconds_left(self, extra: float = 0) -> float | None:
        return None if self._at is None else max(0.0, self._at + extra - time.monotonic())
