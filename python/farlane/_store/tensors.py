"""From the values of a state dict to types, shapes and slices, and the copies between them and shared memory."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._agent.deadline import Deadline
from .._errors import FarlaneError, invalid, kind_of
from .._memory.buffer import Buffer, whole_number
from .._memory.slots import Copier
from .._memory.spans import Spans
from .types import Slice, TensorSlice

# By the name in safetensors: that in torch and numpy, and the size.
_DTYPES = {
    "BOOL": ("bool", 1),
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 2),
    "C64": ("complex64", 8),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
}
_BY_NAME = {name: dtype for dtype, (name, _) in _DTYPES.items()}
_KINDS = {"u": "uint", "i": "int", "f": "float", "c": "complex"}
# Ctrl-C and a timeout are noticed between copies.
_COPY_BYTES = 256 * 2**20


class Tensor(NamedTuple):
    """One value of a state dict. Bytes, which become a file, have no `dtype`."""

    name: str
    value: Any
    dtype: str | None
    shape: tuple[int, ...]
    byte_length: int
    # Its bytes lie one after another, and are its values.
    is_plain: bool = True
    slice: Slice | None = None
    whole_shape: tuple[int, ...] | None = None
    # An earlier rank of its device mesh has the same bytes.
    is_replica: bool = False


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except FarlaneError as error:
        raise FarlaneError(error.code, f"{name!r}: {error.message}", error.hint) from None


def read_tensors(items: Any) -> Iterator[Tensor]:
    """It takes each pair only when that is needed. It leaves out a DTensor whose mesh lacks this rank."""
    if not isinstance(items, Iterable) or isinstance(items, (str, bytes)) or hasattr(items, "shape"):
        raise invalid(f"the tensors must be a dict, or pairs of a name and a tensor, not {kind_of(items)}")
    names: set[str] = set()
    for pair in items.items() if isinstance(items, Mapping) else items:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not isinstance(pair[0], str):
            raise invalid(f"each tensor must come with a name that is a string, not as {pair!r:.80}")
        name, value = pair
        if name in names:
            raise invalid(f"{name!r} is given twice")
        names.add(name)
        with naming(name):
            tensor = _describe(name, value)
        if tensor:
            yield tensor


def read_slices(slices: Mapping[str, Slice] | None) -> dict[str, Slice]:
    if not isinstance(slices, Mapping | None):
        raise invalid(f"slices must be a dict, not {kind_of(slices)}")
    checked = {}
    for name, each in (slices or {}).items():
        with naming(name):
            if not isinstance(each, (tuple, list)) or len(each) != 3:
                raise invalid(f"a slice must be a farlane.Slice(dim, start, end), not {each!r:.80}")
            checked[name] = Slice(*map(whole_number, Slice._fields, each))
    return checked


def _is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _describe(name: str, value: Any) -> Tensor | None:
    if isinstance(value, TensorSlice):
        return _describe_slice(name, value)
    if isinstance(value, (bytes, bytearray)):
        return Tensor(name, value, None, (), len(value))
    if _is_torch(value):
        if hasattr(value, "placements") and hasattr(value, "device_mesh"):
            return _describe_distributed(name, value)
        if type(value).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise FarlaneError("UNSUPPORTED", f"{kind_of(value)} is no plain tensor", "Pass those inside it.")
        if str(value.layout) != "torch.strided" or value.is_nested:
            raise invalid("a tensor that is sparse or nested is more than one run of bytes")
        if value.device.type not in ("cpu", "cuda"):
            raise FarlaneError("UNSUPPORTED", f"cannot move a tensor on the device {value.device}")
        kind, shape = str(value.dtype).removeprefix("torch."), value.shape
        is_plain = value.is_contiguous() and not value.is_conj() and not value.is_neg()
    elif (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        typestr, shape, is_plain = interface["typestr"], interface["shape"], True
        is_number = typestr[0] != ">" and typestr[1] in _KINDS
        kind = f"{_KINDS[typestr[1]]}{8 * int(typestr[2:])}" if is_number else {"|b1": "bool"}.get(typestr, typestr)
    elif hasattr(value, "__array_interface__") and hasattr(value, "flags") and not hasattr(value, "mask"):
        kind, shape, is_plain = value.dtype.name, value.shape, value.flags.c_contiguous and value.dtype.isnative
    else:
        raise invalid(f"a value must be a tensor or an array, not {kind_of(value)}")
    if kind not in _BY_NAME:
        raise FarlaneError("UNSUPPORTED", f"safetensors has no type for {kind}", "Pass a view of it as uint8.")
    dtype = _BY_NAME[kind]
    return Tensor(name, value, dtype, tuple(shape), byte_length_of(dtype, shape), is_plain)


def _describe_slice(name: str, piece: TensorSlice) -> Tensor:
    local = _describe(name, piece.tensor)
    if not local or not local.dtype or local.slice or not isinstance(piece.shape, Iterable):
        raise invalid("a TensorSlice has a plain tensor, and the shape of the whole")
    dim, start = whole_number("dim", piece.dim), whole_number("start", piece.start)
    whole = tuple(whole_number("each size in shape", size) for size in piece.shape)
    if dim < len(whole) == len(local.shape):
        end = start + local.shape[dim]
        if end <= whole[dim] and local.shape == (*whole[:dim], end - start, *whole[dim + 1 :]):
            return local._replace(slice=Slice(dim, start, end), whole_shape=whole)
    raise invalid(f"the shape {list(local.shape)} is no slice of {list(whole)} from {start} in dimension {dim}")


def _describe_distributed(name: str, value: Any) -> Tensor | None:
    """Each dimension of the mesh cuts what the earlier ones have left, as `torch.chunk` does."""
    mesh, coordinate = value.device_mesh, value.device_mesh.get_coordinate()
    if coordinate is None:
        return None
    dim, start, shape, is_replica = None, 0, list(value.shape), False
    for axis, (placement, index) in enumerate(zip(value.placements, coordinate, strict=True)):
        # By its exact class, since a strided shard is a kind of Shard in some releases.
        kind = type(placement).__name__
        if kind == "Replicate" or mesh.size(axis) == 1:
            is_replica |= index > 0
        elif kind == "Shard" and dim in (None, placement.dim % len(shape)):
            dim = placement.dim % len(shape)
            chunk = -(-shape[dim] // mesh.size(axis))
            skipped = min(shape[dim], chunk * index)
            start, shape[dim] = start + skipped, min(chunk, shape[dim] - skipped)
        else:
            message = f"a DTensor with the placements {value.placements} is not one slice along one dimension"
            raise FarlaneError("UNSUPPORTED", message, "Redistribute it first.")
    local = value.to_local()
    if list(local.shape) != shape:
        message = f"the DTensor's shard has the shape {list(local.shape)}, where its placements give {shape}"
        raise FarlaneError("UNSUPPORTED", message, "Pass a farlane.TensorSlice of its .to_local().")
    tensor = _describe(name, local if dim is None else TensorSlice(local, dim=dim, start=start, shape=value.shape))
    return tensor and tensor._replace(is_replica=is_replica)


def byte_length_of(dtype: str, shape: Sequence[int]) -> int:
    if dtype not in _DTYPES:
        raise FarlaneError("UNSUPPORTED", f"the type {dtype} cannot be read from Python")
    return math.prod(shape) * _DTYPES[dtype][1]


def type_in(framework: str, dtype: str) -> Any:
    """Numpy knows bfloat16 and the 8-bit floats once ml_dtypes has been imported."""
    try:
        module = importlib.import_module(framework)
    except ImportError:
        raise FarlaneError("UNSUPPORTED", f"{framework} is not installed", "Choose another `framework`.") from None
    try:
        return getattr(module, _DTYPES[dtype][0]) if framework == "torch" else module.dtype(_DTYPES[dtype][0])
    except (AttributeError, KeyError, TypeError):
        raise FarlaneError("UNSUPPORTED", f"{framework} has no type for {dtype}") from None


def new_tensor(framework: str, dtype: str, shape: Sequence[int]) -> Any:
    """On the host, whatever the default device is."""
    kind = type_in(framework, dtype)
    return sys.modules[framework].empty(shape, dtype=kind, **({"device": "cpu"} if framework == "torch" else {}))


def place_of(tensor: Tensor, spans: Spans) -> tuple[int, tuple[int, ...] | None]:
    """Checks that it can be written. Gives its address, and its strides unless it is plain."""
    value = tensor.value
    if not tensor.dtype:
        raise invalid(f"a value must be a tensor or an array, not {kind_of(value)}")
    if tensor.is_plain:
        return spans.locate(value, is_written=True)[0], None
    address, strides = (value.data_ptr(), value.stride()) if _is_torch(value) else (value.ctypes.data, value.strides)
    is_broadcast = any(size > 1 and not stride for size, stride in zip(tensor.shape, strides, strict=True))
    if is_broadcast or not address or not (_is_torch(value) or value.flags.writeable):
        raise invalid("cannot write to a tensor that is read-only or broadcast, or has no memory")
    return address, tuple(strides)


def copy_tensors(
    tensors: Sequence[Tensor], buffer: Buffer, offset: int, deadline: Deadline, *, into_buffer: bool
) -> None:
    """In the buffer they lie one after another."""
    for run in _runs(tensors):
        if deadline.seconds_left() == 0:
            raise FarlaneError("TIMEOUT", f"the tensors have not been copied in {deadline.timeout} s")
        values = [each.value if each.is_plain else _stand_in(each, is_filled=into_buffer) for each in run]
        spans = Spans.of_values(values, is_written=not into_buffer)
        try:
            for index, failure in spans.failures.items():
                with naming(run[index].name):
                    raise failure
            spans.wait_for_streams(deadline)
            if spans.lengths:
                with Copier(is_host=spans.is_host) as copier:
                    copier.start(buffer, offset, spans.addresses, spans.lengths, into_slot=into_buffer)
        finally:
            spans.release()
        if not into_buffer and not run[0].is_plain:
            _assign(run[0].value, values[0])
        offset += sum(spans.sizes)


def pieces_of(addresses: Iterable[int], lengths: Iterable[int]) -> bytes:
    """The binary part of a request."""
    return array("Q", addresses).tobytes() + array("Q", lengths).tobytes()


def _runs(tensors: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """One that is not plain goes alone, so that there is one stand-in at a time."""
    first = byte_length = 0
    for index, tensor in enumerate(tensors):
        if index > first and (byte_length >= _COPY_BYTES or not tensor.is_plain or not tensors[first].is_plain):
            yield tensors[first:index]
            first, byte_length = index, 0
        byte_length += tensor.byte_length
    if tensors:
        yield tensors[first:]


def _stand_in(tensor: Tensor, *, is_filled: bool) -> Any:
    assert tensor.dtype
    stand_in = new_tensor("torch" if _is_torch(tensor.value) else "numpy", tensor.dtype, tensor.shape)
    if is_filled:
        _assign(stand_in, tensor.value)
    return stand_in


def _assign(target: Any, source: Any) -> None:
    if not _is_torch(target):
        target[...] = source
        return
    torch = sys.modules["torch"]
    with torch.inference_mode() if target.is_inference() else torch.no_grad():
        target.copy_(source)
