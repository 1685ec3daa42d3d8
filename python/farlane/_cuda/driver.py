"""libcuda.so.1, its errors, and the primary context of each GPU, which torch uses too."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, TypeVar

from .._errors import FarlaneError
from . import declarations as cu

Result = TypeVar("Result")

_LIBRARY = "libcuda.so.1"
# These return at once. Letting go of the interpreter for one could cost 5 ms, if another thread is busy in Python.
_QUICK = {
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuPointerGetAttributes",
    "cuEventQuery",
    "cuDriverGetVersion",
    "cuThreadExchangeStreamCaptureMode",
    "cuStreamIsCapturing",
    "cuMemGetAddressRange_v2",
    "cuDeviceGetAttribute",
}
_FORK_HINT = "CUDA does not survive a fork. Start processes that use a GPU with the method 'spawn'."


class Driver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._functions: dict[str, Callable[..., int]] = {}
        self._devices: dict[int, Device] = {}
        self._pid = os.getpid()

    @property
    def is_forked(self) -> bool:
        """If so, no call may be made: the contexts, and the driver's threads, are the parent's."""
        return bool(self._devices) and self._pid != os.getpid()

    def attempt(self, name: str, *arguments: Any) -> int:
        """Gives the driver's result."""
        if name not in self._functions:
            prototype = (ctypes.PYFUNCTYPE if name in _QUICK else ctypes.CFUNCTYPE)(c_int, *cu.FUNCTIONS[name])
            try:
                self._functions[name] = prototype((name, self._library))
            except AttributeError:
                raise FarlaneError("UNSUPPORTED", f"the GPU's driver is too old to have {name}") from None
        return self._functions[name](*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        if result := self.attempt(name, *arguments):
            raise self.error(name, result)

    def output(self, name: str, kind: Any, *arguments: Any) -> int:
        """For a call whose first argument is its output."""
        value = kind()
        self.call(name, byref(value), *arguments)
        return value.value or 0

    def error(self, name: str, result: int) -> FarlaneError:
        return FarlaneError("SYSTEM_ERROR", f"the GPU's driver has failed {name} with {self._describe(result)}")

    def check_usable(self) -> None:
        if self.is_forked:
            raise FarlaneError(
                "UNSUPPORTED", "the GPU belongs to the process that this one was forked from", _FORK_HINT
            )
        if result := self.attempt("cuInit", 0):
            hint = "Check that `nvidia-smi` works here, and that no stub of a toolkit is on LD_LIBRARY_PATH."
            message = f"cannot use a GPU: cuInit of {_LIBRARY} has failed with {self._describe(result)}"
            raise FarlaneError("UNSUPPORTED", message, _FORK_HINT if result == cu.CUDA_ERROR_NOT_INITIALIZED else hint)

    def device(self, ordinal: int) -> Device:
        if ordinal not in self._devices:
            self._pid = os.getpid()
            self._devices.setdefault(ordinal, Device(self, ordinal))
        return self._devices[ordinal]

    def device_in_use(self) -> Device | None:
        """Any that has a context already, since a new one takes hundreds of MiB of its GPU."""
        for device in list(self._devices.values()):
            return device
        for ordinal in range(self.output("cuDeviceGetCount", c_int)):
            handle, is_active = self.output("cuDeviceGet", c_int, ordinal), c_int()
            self.call("cuDevicePrimaryCtxGetState", handle, byref(c_uint()), byref(is_active))
            if is_active:
                return self.device(ordinal)
        return None

    def _describe(self, result: int) -> str:
        name = c_char_p()
        self.attempt("cuGetErrorName", result, byref(name))
        return f"{name.value.decode()} ({result})" if name.value else f"error {result}"


class Device:
    """Its context is kept for as long as the process lives."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver = driver
        self.ordinal = ordinal
        self._handle = driver.output("cuDeviceGet", c_int, ordinal)
        self._context = driver.output("cuDevicePrimaryCtxRetain", c_void_p, self._handle)

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """With its context current on this thread, and the caller's own again afterwards."""
        # In any other mode, our waits would fail while some thread captures a graph, and spoil that graph.
        mode = byref(c_int(cu.CU_STREAM_CAPTURE_MODE_RELAXED))
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            self.driver.call("cuThreadExchangeStreamCaptureMode", mode)
            try:
                return work(*arguments)
            finally:
                self.driver.attempt("cuThreadExchangeStreamCaptureMode", mode)
        finally:
            self.driver.attempt("cuCtxPopCurrent_v2", byref(c_void_p()))

    def attribute(self, attribute: int) -> int:
        """0 if the driver is too old to know it."""
        value = c_int()
        self.driver.attempt("cuDeviceGetAttribute", byref(value), attribute, self._handle)
        return value.value

    def pci_address(self) -> str:
        text = ctypes.create_string_buffer(32)
        self.driver.call("cuDeviceGetPCIBusId", text, len(text), self._handle)
        return text.value.decode()


_drivers: dict[str, Driver] = {}


def _open(mode: int) -> Driver:
    return _drivers.get(_LIBRARY) or _drivers.setdefault(_LIBRARY, Driver(ctypes.CDLL(_LIBRARY, mode)))


def loaded_driver() -> Driver | None:
    """It loads nothing. Without the driver in this process, no address can be a GPU's."""
    with contextlib.suppress(OSError):
        return _open(os.RTLD_NOLOAD)
    return None


def load_driver() -> Driver:
    try:
        return _open(os.RTLD_LOCAL)
    except OSError as error:
        hint = "Only NVIDIA's GPUs are supported. A container needs their driver passed in, as by `--gpus all`."
        raise FarlaneError("UNSUPPORTED", f"cannot use a GPU without its driver: {error}", hint) from None
