"""From the caller's buffers, arrays, tensors and pointers to plain addresses."""

from __future__ import annotations

import ctypes
import itertools
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._agent.deadline import Deadline
from .._cuda.arrays import GpuArrays
from .._errors import FarlaneError, invalid, kind_of
from .buffer import whole_number


class Pointer(NamedTuple):
    """Memory by its address. It must stay valid until the call returns."""

    address: int
    byte_length: int


class _BufferInfo(ctypes.Structure):
    """CPython's `Py_buffer`, of which only the address is needed."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 9))


_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_BufferInfo), ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_BufferInfo))(("PyBuffer_Release", ctypes.pythonapi))
_first_byte_of = ctypes.c_char.from_buffer


def address_of(view: memoryview) -> int:
    """Of a view that is contiguous and not empty."""
    if not view.readonly:
        return ctypes.addressof(_first_byte_of(view))
    info = _BufferInfo()
    try:
        _get_buffer(view, info, 0)
        address: int = info.address
        return address
    finally:
        _release_buffer(info)


def _not_contiguous(value: object) -> FarlaneError:
    hint = (
        "Pass .contiguous() of a tensor, or numpy.ascontiguousarray() of an array. To get, give one that is contiguous."
    )
    return invalid(f"the bytes of {kind_of(value)} do not lie one after another, in the order of its rows", hint)


def _read_only(value: object) -> FarlaneError:
    return invalid(f"cannot write to {kind_of(value)} that is read-only", "Give a bytearray, or an array of your own.")


def _holds_objects(value: object) -> FarlaneError:
    return invalid(f"{kind_of(value)} of Python objects holds their addresses, and not their bytes")


def _check_pointer(pointer: Pointer) -> Pointer:
    byte_length = whole_number("a length", pointer.byte_length)
    address = whole_number("an address", pointer.address, min(1, byte_length))
    if address + byte_length >= 2**63:
        raise invalid(f"no memory has {byte_length} bytes at {address:#x}")
    return Pointer(address, byte_length)


def _locate_tensor(tensor: Any) -> Pointer:
    if tensor.device.type not in ("cpu", "cuda"):
        raise FarlaneError("UNSUPPORTED", f"cannot move a tensor on the device {tensor.device}", "Pass .cpu() of it.")
    if str(tensor.layout) != "torch.strided" or tensor.is_quantized or tensor.is_nested:
        raise invalid("a tensor that is sparse, quantized or nested is more than one run of bytes")
    if not tensor.is_contiguous():
        raise _not_contiguous(tensor)
    if tensor.is_conj() or tensor.is_neg():
        raise invalid("the tensor's bytes are not its values", "Pass .resolve_conj().resolve_neg() of it.")
    byte_length = tensor.numel() * tensor.element_size()
    try:
        storage = tensor.untyped_storage()
        address, start = tensor.data_ptr(), storage.data_ptr()
        # A storage can be freed or shortened under its tensors, as sharded training does.
        if not byte_length or (start and address + byte_length <= start + storage.nbytes()):
            return Pointer(address, byte_length)
    except RuntimeError:
        pass
    raise invalid(f"the {type(tensor).__name__} has no memory for its values", "Of a DTensor, pass .to_local().")


def _locate_array(value: Any, interface: dict[str, Any], is_written: bool) -> Pointer:
    """For numpy's types that the buffer protocol has no name for, such as bfloat16 and dates."""
    address, is_read_only = interface["data"]
    if getattr(getattr(value, "dtype", None), "hasobject", False):
        raise _holds_objects(value)
    if interface.get("strides") is not None:
        raise _not_contiguous(value)
    if is_written and is_read_only:
        raise _read_only(value)
    return Pointer(address, math.prod(interface["shape"]) * value.itemsize)


def _locate_gpu_array(value: Any, interface: dict[str, Any], is_written: bool) -> Pointer:
    try:
        (address, is_read_only), shape, strides = interface["data"], interface["shape"], interface.get("strides")
        kind, byte_length = interface["typestr"][1], int(interface["typestr"][2:].partition("[")[0] or 8)
        is_in_order = True
        for axis in reversed(range(len(shape))):
            # The stride of an axis with one element means nothing.
            is_in_order &= strides is None or shape[axis] == 1 or strides[axis] == byte_length
            byte_length *= shape[axis]
    except (LookupError, TypeError, ValueError) as error:
        raise invalid(f"the __cuda_array_interface__ of {kind_of(value)} is malformed: {error!r}") from None
    if kind == "O":
        raise _holds_objects(value)
    if interface.get("mask") is not None:
        raise invalid("a masked array's bytes lack its mask")
    if byte_length and not is_in_order:
        raise _not_contiguous(value)
    if is_written and is_read_only:
        raise _read_only(value)
    return _check_pointer(Pointer(address, byte_length))


class Spans:
    """The values of one call, or the room for them. Value i is the next `counts[i]` pieces, joined."""

    def __init__(self) -> None:
        self.addresses = array("Q")
        self.lengths = array("Q")
        self.counts: list[int] = []
        self.sizes: list[int] = []
        # A value that fails its checks fails alone, and has no pieces.
        self.failures: dict[int, FarlaneError] = {}
        # A view keeps its buffer from being resized or freed.
        self._views: list[memoryview] = []
        # Whether every piece is known to be the host's, so that no GPU's driver need be asked.
        self.is_host = True
        self._gpu_arrays: GpuArrays | None = None

    @classmethod
    def of_values(cls, values: Iterable[Any], *, is_written: bool) -> Spans:
        """Each value is one buffer, or a list or tuple of them."""
        spans = cls()
        for index, value in enumerate(values):
            pieces = value if isinstance(value, (list, tuple)) and not isinstance(value, Pointer) else (value,)
            try:
                pointers = [pointer for piece in pieces if (pointer := spans.locate(piece, is_written))[1]]
            except FarlaneError as error:
                spans.failures[index] = error
                pointers = []
            size = 0
            for address, length in pointers:
                spans.addresses.append(address)
                spans.lengths.append(length)
                size += length
            spans.counts.append(len(pointers))
            spans.sizes.append(size)
        return spans

    @classmethod
    def of_pointers(cls, addresses: Iterable[int], lengths: Iterable[int], counts: Iterable[int] | None) -> Spans:
        addresses, lengths = numbers_of("addresses", addresses), numbers_of("lengths", lengths)
        counts = None if counts is None else numbers_of("counts", counts).tolist()
        piece_count = len(addresses) if counts is None else sum(counts)
        if not len(addresses) == len(lengths) == piece_count:
            raise invalid(f"there are {len(addresses)} addresses, {len(lengths)} lengths and {piece_count} pieces")
        if 0 in addresses and any(length and not address for address, length in zip(addresses, lengths, strict=True)):
            raise invalid("an address is 0")
        return cls.of_arrays(addresses, lengths, counts, is_host=False)

    @classmethod
    def of_arrays(cls, addresses: array[int], lengths: array[int], counts: list[int] | None, *, is_host: bool) -> Spans:
        """Of pieces that the caller has checked."""
        spans = cls()
        spans.addresses, spans.lengths, spans.is_host = addresses, lengths, is_host
        if counts is None:
            spans.counts, spans.sizes = [1] * len(lengths), lengths.tolist()
        else:
            spans.counts = counts
            spans.sizes = [sum(lengths[start:end]) for start, end in itertools.pairwise(spans.starts())]
        return spans

    @classmethod
    def of_pages(
        cls, memory: Any, page_size: int, pages: Iterable[int], offsets: Iterable[int], *, is_written: bool
    ) -> Spans:
        spans = cls()
        page_size = whole_number("page_size", page_size, 1)
        pages, offsets = numbers_of("pages", pages), numbers_of("offsets", offsets)
        if not offsets:
            raise invalid("offsets must not be empty")
        base, byte_length = spans.locate(memory, is_written)
        last_end = max(offsets) + page_size
        for index, page in enumerate(pages):
            start = page * page_size
            fits = start + last_end <= byte_length
            if fits:
                spans.addresses.extend([base + start + offset for offset in offsets])
            else:
                message = f"page {page} ends at byte {start + last_end}, outside the memory, which has {byte_length}"
                spans.failures[index] = FarlaneError("OUT_OF_RANGE", message)
            spans.counts.append(len(offsets) if fits else 0)
        spans.lengths = array("Q", [page_size]) * len(spans.addresses)
        spans.sizes = [count * page_size for count in spans.counts]
        return spans

    def locate(self, value: Any, is_written: bool) -> tuple[int, int]:
        """Gives the address and the length of one buffer, and keeps that in place until `release`."""
        if isinstance(value, Pointer):
            self.is_host = False
            return _check_pointer(value)
        if hasattr(value, "data_ptr") and hasattr(value, "layout"):
            pointer = _locate_tensor(value)
            if value.device.type == "cuda" and pointer.byte_length:
                self._on_gpu().add_tensor(value, *pointer)
            return pointer
        if hasattr(value, "fill_value") and hasattr(value, "mask"):
            raise invalid("a masked array's bytes lack its mask", "Pass .filled() or .data of it.")
        try:
            view = memoryview(value)
        except (TypeError, ValueError, BufferError):
            if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
                pointer = _locate_gpu_array(value, interface, is_written)
                if pointer.byte_length:
                    self._on_gpu().add_array(value, interface, *pointer)
                return pointer
            if isinstance(getattr(value, "__array_interface__", {}).get("data"), tuple):
                return _locate_array(value, value.__array_interface__, is_written)
            hint = "Encode it." if isinstance(value, str) else None
            raise invalid(f"a value must be bytes, an array or a tensor, not {kind_of(value)}", hint) from None
        self._views.append(view)
        if not view.c_contiguous:
            raise _not_contiguous(value)
        if is_written and view.readonly:
            raise _read_only(value)
        # The names of fields stand between colons.
        if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
            raise _holds_objects(value)
        return (address_of(view), view.nbytes) if view.nbytes else (0, 0)

    def wait_for_streams(self, deadline: Deadline) -> None:
        """For the work on a GPU that the tensors and arrays may be part of. Of plain pointers nothing is known."""
        if self._gpu_arrays:
            self._gpu_arrays.wait(deadline)

    def _on_gpu(self) -> GpuArrays:
        self.is_host = False
        self._gpu_arrays = self._gpu_arrays or GpuArrays()
        return self._gpu_arrays

    def starts(self) -> Sequence[int]:
        """Of each value among the pieces, and lastly the end of all."""
        if self.is_one_piece_each:
            return range(len(self.counts) + 1)
        return [0, *itertools.accumulate(self.counts)]

    @property
    def is_one_piece_each(self) -> bool:
        return self.counts.count(1) == len(self.counts)

    def pick(self, indexes: Sequence[int], starts: Sequence[int]) -> Spans:
        """The indexes are ascending."""
        if len(indexes) == len(self.counts):
            return self
        picked = Spans()
        first, last = indexes[0], indexes[-1]
        runs = [(first, last + 1)] if last - first + 1 == len(indexes) else [(index, index + 1) for index in indexes]
        for begin, end in runs:
            picked.addresses += self.addresses[starts[begin] : starts[end]]
            picked.lengths += self.lengths[starts[begin] : starts[end]]
            picked.counts += self.counts[begin:end]
            picked.sizes += self.sizes[begin:end]
        return picked

    def release(self) -> None:
        for view in self._views:
            view.release()


def numbers_of(name: str, numbers: Any) -> array[int]:
    """It takes numpy arrays and torch tensors too."""
    if isinstance(numbers, array) and numbers.typecode == "Q":
        return numbers[:]
    try:
        if not isinstance(numbers, list):
            numbers = numbers.tolist() if hasattr(numbers, "tolist") else list(numbers)
        return array("Q", numbers)
    except (TypeError, OverflowError) as error:
        raise invalid(f"{name} must be whole numbers, 0 or more: {error}") from None
