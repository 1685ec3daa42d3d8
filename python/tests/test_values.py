"""Each kind of buffer is moved rightly or refused, and never misread."""

import array
import ctypes
import mmap
import warnings

import numpy
import pytest

from farlane import Pointer
from support import raises

BYTES = bytes(range(96))
GRID = numpy.arange(12.0).reshape(3, 4)


class Record(ctypes.Structure):
    _fields_ = (("Offset", ctypes.c_uint8 * 96),)


WRITABLE = {
    "bytearray": lambda: bytearray(96),
    "a view at an offset": lambda: memoryview(bytearray(200))[7:103],
    "a view with a shape": lambda: memoryview(bytearray(96)).cast("I", (4, 6)),
    "array": lambda: array.array("d", [0] * 12),
    "mmap": lambda: mmap.mmap(-1, 96),
    "a structure of ctypes": Record,
}


@pytest.mark.parametrize("name", WRITABLE)
def test_a_buffer_is_filled_and_read(cache, name):
    buffer = WRITABLE[name]()
    cache.put("in", BYTES)
    assert cache.get_many({"in": buffer}) == [96]
    assert bytes(buffer) == BYTES
    cache.put("out", buffer)
    assert cache.get("out") == BYTES


TYPES = [*"?bBhHiIlLefdgFD", ">i4", "S3", "U2", "V6", "M8[ns]", "m8[s]", [("Offset", "i4"), ("at", "M8[D]")]]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1, 1), (2, 3)], ids=str)
def test_arrays_of_every_type(cache, shape):
    for dtype in map(numpy.dtype, TYPES):
        room = numpy.zeros(shape, dtype)
        expected = (BYTES * 2)[: room.nbytes]
        read_only = numpy.ndarray(shape, dtype, expected)
        assert cache.put(str(dtype) + dtype.char, read_only)
        assert cache.get_many({str(dtype) + dtype.char: room}) == [room.nbytes]
        assert room.tobytes() == expected


def test_scalars_and_rows_of_numpy(cache):
    values = [numpy.float32(1.5), numpy.datetime64("2020-01-02"), GRID[1], GRID[1:], numpy.asfortranarray(GRID[:1])]
    cache.put_many((str(index), value) for index, value in enumerate(values))
    assert cache.get_bytes(map(str, range(5))) == [value.tobytes() for value in values]


def test_pieces_are_joined(cache):
    cache.put("key", [b"ab", b"", Pointer(GRID.ctypes.data + 8, 8), bytearray(b"c")])
    rooms = (bytearray(1), bytearray(), bytearray(10))
    assert cache.get_many({"key": rooms}) == [11]
    assert b"".join(rooms) == b"ab" + GRID[0, 1].tobytes() + b"c"


REFUSED = {
    "Fortran order": numpy.asfortranarray(GRID),
    "a column": GRID[:, 1],
    "backwards": GRID[::-1],
    "broadcast": numpy.broadcast_to(GRID[0], (3, 4)),
    "a strided view": memoryview(bytearray(8))[::2],
    "strided dates": numpy.zeros(8, "M8[s]")[::2],
    "dates in Fortran order": numpy.zeros((2, 3), "M8[s]", order="F"),
    "masked": numpy.ma.masked_less(GRID, 5),
    "objects": numpy.array([1, "a"], object),
    "a view of objects": memoryview(numpy.array([1, "a"], object)),
    "a field of objects": numpy.zeros(2, [("a", "i8"), ("b", "O")]),
    "objects beside dates": numpy.zeros(2, [("a", "M8[s]"), ("b", "O")]),
    "objects of ctypes": (ctypes.py_object * 1)("a"),
    "text": "text",
    "a number": 7,
    "a list of numbers": [1, 2],
    "None": None,
}


def assert_refused(cache, value, code="INVALID_ARGUMENT"):
    cache.put("there", b"1")
    with raises(code):
        cache.put("key", value)
    with raises(code):
        cache.get_many({"there": value})
    assert cache.has(["key"]) == [False]


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_one_run_of_bytes_is_refused(cache, name):
    assert_refused(cache, REFUSED[name])


def test_nothing_is_written_to_what_is_read_only(cache):
    cache.put("key", b"x" * 8)
    zeros = bytes(8)
    for room in (zeros, memoryview(zeros), numpy.frombuffer(zeros), numpy.frombuffer(zeros, "M8[s]"), numpy.int64(0)):
        with raises("INVALID_ARGUMENT", "read-only"):
            cache.get_many({"key": room})
    assert not any(zeros)


def test_a_buffer_can_be_resized_while_its_error_is_kept(cache):
    buffer = bytearray(1)
    cache.put("key", b"12")
    calls = [
        lambda: cache.get_many({"key": buffer}),
        lambda: cache.put_pages(["a"], buffer, page_size=0, pages=[0]),
        lambda: cache.put_pages("a", buffer, page_size=1, pages=[0]),
    ]
    for call, code in zip(calls, ["OUT_OF_RANGE", "INVALID_ARGUMENT", "INVALID_ARGUMENT"], strict=True):
        with raises(code) as caught:
            call()
        buffer.append(0)
        assert caught.value.__traceback__


def test_tensors_of_every_type(torch, node, cache):
    pool = node.allocate(4096)
    for dtype in (torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.int64, torch.bool, torch.complex64):
        tensor = torch.arange(24.0).reshape(4, 6).to(dtype)
        for index, value in enumerate((tensor, tensor[1:3], tensor[2, 3], tensor[:0])):
            key, expected = f"{dtype}/{index}", bytes(value.reshape(-1).view(torch.uint8).tolist())
            cache.put(key, value)
            assert cache.get(key) == expected
            for room in (torch.zeros(30, dtype=dtype), torch.frombuffer(pool, dtype=dtype)):
                room.view(torch.uint8).zero_()
                assert cache.get_many({key: room[3:]}) == [len(expected)]
                assert bytes(room[3:].view(torch.uint8)[: len(expected)].tolist()) == expected
                assert not room[:3].view(torch.uint8).any()


def test_parameters(torch, cache):
    source, target = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    cache.put_many(source.named_parameters())
    assert cache.get_many(target.named_parameters()) == [24, 8]
    assert torch.equal(source.weight, target.weight)
    cache.put("result", source.bias * 2)
    assert cache.get("result") == (source.bias * 2).detach().numpy().tobytes()


def test_tensors_that_are_not_their_bytes_are_refused(torch, cache):
    grid = torch.arange(12.0).reshape(3, 4)
    # As sharded training leaves a parameter between its uses.
    freed = grid.clone()[1]
    freed.untyped_storage().resize_(0)
    shortened = grid.clone()
    shortened.untyped_storage().resize_(8)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        refused = [
            *(grid.T, grid[:, 1], grid[0].expand(3, 4), grid.to_sparse(), grid.to_sparse_csr(), grid.cfloat().conj()),
            torch.zeros(1, 3, 2, 2).to(memory_format=torch.channels_last),
            torch.nested.nested_tensor([grid, grid[:1]]),
            *(freed, shortened, grid.untyped_storage()),
        ]
    for value in refused:
        assert_refused(cache, value)
    assert_refused(cache, grid.to("meta"), "UNSUPPORTED")
    torch.vmap(lambda row: assert_refused(cache, row) or row)(grid)
