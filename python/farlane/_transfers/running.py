"""This process's own batches that have not ended, so that unregistering is a fence for them too."""

from __future__ import annotations

import bisect
import time
from collections.abc import Sequence

from .._agent.deadline import Deadline
from .._errors import FarlaneError
from .transfers import Batch

_POLL_SECONDS = 0.001


class RunningBatches:
    def __init__(self) -> None:
        # By identity, since two can be equal. A dictionary's own methods need no lock.
        self._batches: dict[int, Batch] = {}

    def add(self, batch: Batch) -> None:
        self._batches[id(batch)] = batch

    def discard(self, batch: Batch) -> None:
        self._batches.pop(id(batch), None)

    def wait_for(self, ranges: Sequence[tuple[int, int]], deadline: Deadline) -> None:
        """For those that now have a local piece in one of the ranges, which are in order and do not overlap."""
        starts, ends = [start for start, _ in ranges], [end for _, end in ranges]

        def is_touched(address: int, length: int) -> bool:
            return bisect.bisect_right(ends, address) < bisect.bisect_left(starts, address + length)

        for batch in self._batches.copy().values():
            if not any(map(is_touched, batch.local, batch.lengths)):
                continue
            while id(batch) in self._batches:
                if deadline.seconds_left() == 0:
                    message = f"a transfer with {batch.peer} still uses the memory after {deadline.timeout} s"
                    raise FarlaneError("TIMEOUT", message, "Call again once it has ended.")
                time.sleep(_POLL_SECONDS)
