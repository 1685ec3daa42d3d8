"""What the driver must do for a card to reach a GPU's memory."""

from __future__ import annotations

import mmap
from ctypes import byref, c_int, c_uint

from .._errors import FarlaneError
from . import declarations as cu
from .driver import Device
from .ranges import Range


def check_support(device: Device) -> None:
    if not device.attribute(cu.CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED):
        raise FarlaneError("UNSUPPORTED", "its driver exports no dma-bufs")
    flushes = device.attribute(cu.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
    if needs_flush(device) and not flushes & cu.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST:
        raise FarlaneError("UNSUPPORTED", "it neither orders a card's writes nor can flush them")


def needs_flush(device: Device) -> bool:
    ordering = device.attribute(cu.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
    return ordering < cu.CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER


def flush(device: Device) -> None:
    """What cards have written is then seen by all later work on the GPU."""
    scope = cu.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, cu.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
    device.run(device.driver.call, "cuFlushGPUDirectRDMAWrites", *scope)


def export(device: Device, address: int, byte_length: int, under: list[Range]) -> tuple[int, int]:
    """Gives a descriptor for the pages of just that range, in however many chunks, and the range's offset in it."""
    if any(each.is_managed for each in under):
        raise FarlaneError("UNSUPPORTED", "the pages of managed memory move")
    return device.run(_export, device, address, byte_length, under)


def _export(device: Device, address: int, byte_length: int, under: list[Range]) -> tuple[int, int]:
    driver = device.driver
    for each in under:
        # The program's synchronous copies then truly end before they return. Mapped chunks cannot have that.
        setting = (byref(c_uint(1)), cu.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, each.start)
        if (result := driver.attempt("cuPointerSetAttribute", *setting)) not in (0, cu.CUDA_ERROR_NOT_SUPPORTED):
            raise driver.error("cuPointerSetAttribute", result)
    offset = address % mmap.PAGESIZE
    page_bytes = -(-(offset + byte_length) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = (address - offset, page_bytes, cu.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0)
    return driver.output("cuMemGetHandleForAddressRange", c_int, *pages), offset
