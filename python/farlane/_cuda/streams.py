"""Our own streams, which neither wait for the program's kernels nor hold them up, and the wait for the program's."""

from __future__ import annotations

import time
from ctypes import byref, c_int, c_void_p

from .._agent.deadline import Deadline
from .._errors import FarlaneError, invalid
from . import declarations as cu
from .driver import Device

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.00002, 0.001

# A list's own methods need no lock.
_idle: dict[Device, list[Stream]] = {}


class Stream:
    """With an event. One call has it at a time, so no thread waits for another's copies."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.handle = device.driver.output("cuStreamCreate", c_void_p, cu.CU_STREAM_NON_BLOCKING)
        # A thread that waits for it sleeps, where it would otherwise spin.
        flags = cu.CU_EVENT_BLOCKING_SYNC | cu.CU_EVENT_DISABLE_TIMING
        self.event = device.driver.output("cuEventCreate", c_void_p, flags)

    @classmethod
    def take(cls, device: Device) -> Stream:
        try:
            return _idle[device].pop()
        except (KeyError, IndexError):
            return device.run(cls, device)

    def give_back(self) -> None:
        _idle.setdefault(self.device, []).append(self)


def wait_for_stream(device: Device, handle: int, deadline: Deadline) -> None:
    """For what the program has put on that stream so far. It polls, since a timeout or Ctrl-C must end the wait."""
    driver = device.driver
    is_capturing = c_int()
    result = device.run(driver.attempt, "cuStreamIsCapturing", handle, byref(is_capturing))
    if result == cu.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        message = f"the default stream of GPU {device.ordinal} cannot be waited for while a blocking stream is captured"
        raise invalid(message, "Capture on a non-blocking stream, as torch does.")
    if result:
        raise driver.error("cuStreamIsCapturing", result)
    if is_capturing:
        raise invalid(f"the stream of GPU {device.ordinal} is being captured into a graph, so its work has not run")
    ours = Stream.take(device)
    try:
        device.run(driver.call, "cuEventRecord", ours.event, handle)
        pause = _FIRST_PAUSE_SECONDS
        while (result := device.run(driver.attempt, "cuEventQuery", ours.event)) == cu.CUDA_ERROR_NOT_READY:
            if deadline.seconds_left() == 0:
                message = f"the work on the stream of GPU {device.ordinal} has not ended in {deadline.timeout} s"
                raise FarlaneError("TIMEOUT", message)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if result:
            raise driver.error("cuEventQuery", result)
    finally:
        ours.give_back()
