"""The tensors and arrays on GPUs that one call is given, and the streams on which they may still be in use."""

from __future__ import annotations

import sys
from typing import Any

from .._agent.deadline import Deadline
from .._errors import invalid, kind_of
from .driver import load_driver
from .ranges import Ranges
from .streams import wait_for_stream

_DEFAULT_STREAM = 1


class GpuArrays:
    def __init__(self) -> None:
        self.ranges = Ranges(load_driver())
        self._streams: set[tuple[int, int]] = set()
        self._torch_devices: set[int] = set()

    def add_tensor(self, tensor: Any, address: int, byte_length: int) -> None:
        ordinal = self._check(tensor, address, byte_length)
        if ordinal not in self._torch_devices:
            self._torch_devices.add(ordinal)
            torch = sys.modules.get("torch")
            stream = torch.cuda.current_stream(tensor.device).cuda_stream if torch else _DEFAULT_STREAM
            self._streams.add((ordinal, stream))

    def add_array(self, value: Any, interface: dict[str, Any], address: int, byte_length: int) -> None:
        ordinal = self._check(value, address, byte_length)
        # Before version 3 an array could not name its stream. Since then, None says that there is nothing to wait for.
        stream = interface.get("stream") if interface.get("version", 0) >= 3 else _DEFAULT_STREAM
        if stream is None:
            return
        if not isinstance(stream, int) or stream <= 0:
            raise invalid(f"the stream of {kind_of(value)} must be None, or 1 or more, not {stream!r:.80}")
        self._streams.add((ordinal, stream))

    def wait(self, deadline: Deadline) -> None:
        """Also before they are written, since a kernel may still be reading them."""
        while self._streams:
            ordinal, stream = self._streams.pop()
            wait_for_stream(self.ranges.driver.device(ordinal), stream, deadline)

    def _check(self, value: Any, address: int, byte_length: int) -> int:
        found = self.ranges.at(address)
        if not found.buffer_id:
            self.ranges.driver.check_usable()
            raise invalid(f"the GPU's driver knows no memory at {address:#x}, where {kind_of(value)} lies")
        if address + byte_length > found.end:
            list(self.ranges.across(address, byte_length))
        return found.ordinal
