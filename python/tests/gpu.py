"""
GPU memory for tests, made with the driver alone. The driver is the simulated one, or with FARLANE_GPU=real the host's.

Importing this loads it, and the package then finds it by its name.
"""

import contextlib
import ctypes
import mmap
import os
import types
from ctypes import byref, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path

IS_REAL = os.environ.get("FARLANE_GPU") == "real"
SIMULATED_FOLDER = Path(__file__).resolve().parents[2] / "build/simulation/cuda"
CHUNK_BYTES = 2 * 2**20

_driver = None
with contextlib.suppress(*([OSError] if IS_REAL else [])):
    _driver = ctypes.CDLL("libcuda.so.1" if IS_REAL else str(SIMULATED_FOLDER / "libcuda.so.1"))
_contexts = {}


def result_of(name, *arguments):
    return getattr(_driver, name)(*(c_uint64(each) if isinstance(each, int) else each for each in arguments))


def call(name, *arguments):
    result = result_of(name, *arguments)
    assert result == 0, f"{name} gave {result}"


def output_of(name, kind, *arguments):
    """For a call whose first argument is its output."""
    value = kind()
    call(name, byref(value), *arguments)
    return value.value


def device_count():
    return output_of("cuDeviceGetCount", c_int) if _driver and result_of("cuInit", 0) == 0 else 0


@contextlib.contextmanager
def context(device=0):
    """No context is left current, so the package must make its own so."""
    if device not in _contexts:
        call("cuInit", 0)
        _contexts[device] = output_of("cuDevicePrimaryCtxRetain", c_void_p, device)
    call("cuCtxPushCurrent_v2", _contexts[device])
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


@contextlib.contextmanager
def pinned(byte_length):
    """Gives host memory that the driver knows, and its address."""
    memory = mmap.mmap(-1, byte_length)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    with context():
        call("cuMemHostRegister_v2", address, byte_length, 1)
    try:
        yield memory, address
    finally:
        with context():
            call("cuMemHostUnregister", address)


def new_stream(device=0):
    with context(device):
        return output_of("cuStreamCreate", c_void_p, 1)


@contextlib.contextmanager
def capturing(stream):
    """Into a graph, in the mode that torch uses. It fails at its end if any thread has spoiled the capture."""
    with context():
        call("cuStreamBeginCapture_v2", stream, 0)
    try:
        yield
    finally:
        with context():
            call("cuStreamEndCapture", stream, byref(c_void_p()))


class DeviceArray:
    """Zeros of that length, or those bytes. Its `kind` is "plain", "managed", or "chunked" as torch's segments are."""

    def __init__(self, content, device=0, kind="plain"):
        self.byte_length = content if isinstance(content, int) else len(content)
        self.device = device
        self.kind = kind
        # What a test wants changed in `__cuda_array_interface__`.
        self.interface = {}
        self._mapped_bytes = -(-self.byte_length // CHUNK_BYTES) * CHUNK_BYTES
        with context(device):
            if kind == "chunked":
                # Like torch, it reserves more than it maps.
                self.address = output_of("cuMemAddressReserve", c_uint64, 2 * self._mapped_bytes, 0, 0, 0)
                self._map(0, self._mapped_bytes)
            elif kind == "managed":
                self.address = output_of("cuMemAllocManaged", c_uint64, self.byte_length, 1)
            else:
                self.address = output_of("cuMemAlloc_v2", c_uint64, self.byte_length)
            if isinstance(content, int):
                call("cuMemsetD8Async", self.address, 0, content, 0)
                call("cuStreamSynchronize", 0)
            else:
                self.write(content)

    @property
    def __cuda_array_interface__(self):
        fields = {"version": 3, "shape": (self.byte_length,), "typestr": "|u1", "data": (self.address, False)}
        return {**fields, **self.interface}

    def read(self, offset=0, byte_length=None):
        byte_length = self.byte_length - offset if byte_length is None else byte_length
        with pinned(byte_length) as (memory, address), context(self.device):
            call("cuMemcpyDtoHAsync_v2", address, self.address + offset, byte_length, 0)
            call("cuStreamSynchronize", 0)
            return memory[:]

    def write(self, content, offset=0):
        with pinned(len(content)) as (memory, address), context(self.device):
            memory[:] = content
            call("cuMemcpyHtoDAsync_v2", self.address + offset, address, len(content), 0)
            call("cuStreamSynchronize", 0)

    def fill_later(self, byte, stream, seconds):
        """As a kernel that takes that long would."""
        with context(self.device):
            call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, round(seconds * 1e6))
            call("cuMemsetD8Async", self.address, byte, self.byte_length, stream)

    def remap(self, offset):
        """Puts new memory under one chunk, as vLLM does when it wakes."""
        with context(self.device):
            call("cuMemUnmap", self.address + offset, CHUNK_BYTES)
            self._map(offset, offset + CHUNK_BYTES)

    def free(self):
        with context(self.device):
            if self.kind == "chunked":
                call("cuMemUnmap", self.address, self._mapped_bytes)
                call("cuMemAddressFree", self.address, 2 * self._mapped_bytes)
            else:
                call("cuMemFree_v2", self.address)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.free()

    def _map(self, start, end):
        # CUmemAllocationProp for pinned memory on the device, and CUmemAccessDesc for reading and writing there.
        properties, access = (c_int * 8)(1, 0, 1, self.device), (c_int * 3)(1, self.device, 3)
        for address in range(self.address + start, self.address + end, CHUNK_BYTES):
            handle = output_of("cuMemCreate", c_uint64, CHUNK_BYTES, properties, 0)
            call("cuMemMap", address, CHUNK_BYTES, 0, handle, 0)
            call("cuMemRelease", handle)
            call("cuMemSetAccess", address, CHUNK_BYTES, access, 1)


class Tensor(DeviceArray):
    """With as much of a torch tensor on a GPU as the package looks at."""

    layout = "torch.strided"
    is_quantized = is_nested = False

    def __init__(self, content, device=0):
        super().__init__(content, _TorchDevice(device))

    def data_ptr(self):
        return self.address

    def numel(self):
        return self.byte_length

    def untyped_storage(self):
        return types.SimpleNamespace(data_ptr=self.data_ptr, nbytes=self.numel)

    def element_size(self):
        return 1

    def is_contiguous(self):
        return True

    def is_conj(self):
        return False

    is_neg = is_conj


class _TorchDevice(int):
    type = "cuda"
    index = property(int)


def torch_with_current_stream(stream):
    """To stand in `sys.modules` for a torch that has CUDA."""
    current = types.SimpleNamespace(cuda_stream=stream)
    return types.SimpleNamespace(cuda=types.SimpleNamespace(current_stream=lambda device: current))


@contextlib.contextmanager
def simulating(**settings):
    """With those of test/simulation/cuda/devices.cc changed."""
    values = {name.encode(): c_int64(value) for name, value in settings.items()}
    for name, value in values.items():
        call("simulatedSwap", name, byref(value))
    try:
        yield
    finally:
        for name, value in values.items():
            call("simulatedSwap", name, byref(value))


def call_count(name="all"):
    count = c_int64()
    call("simulatedCount", name.encode(), byref(count))
    return count.value


def fail_once(name, result, after=0):
    call("simulatedFail", name.encode(), after, result)


def unfinished_count():
    """Of the copies and kernels on all streams."""
    return output_of("simulatedUnfinished", c_int64)
