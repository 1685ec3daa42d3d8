"""Every way to name memory on a GPU, and what is refused."""

import ctypes
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import gpu
from farlane import BatchError, Pointer
from support import MIB, raises


def random_bytes(size, seed=1):
    return random.Random(seed).randbytes(size)


@pytest.mark.parametrize("kind", ["plain", "chunked", "managed"])
@pytest.mark.parametrize("size", [1, 4097, 9 * MIB + 3])
def test_an_array_goes_there_and_back(cache, on_gpu, kind, size):
    content = random_bytes(size)
    assert cache.put("a", on_gpu(content, kind=kind))
    assert cache.get("a") == content
    room = on_gpu(size + 2, kind=kind)
    assert cache.get_many({"a": Pointer(room.address + 1, size)}) == [size]
    assert room.read() == b"\0" + content + b"\0"


def test_a_miss_and_a_short_value_leave_the_rest_of_the_room_alone(cache, on_gpu, any_driver):
    cache.put_many({"secret": b"s" * 64, "short": b"ab", "full": b"cdef"})
    cache.get_many({"secret": bytearray(64)})
    rooms = [on_gpu(b"....") for _ in range(3)]
    assert cache.get_many(zip(["short", "missing", "full"], rooms, strict=True)) == [2, None, 4]
    assert [room.read() for room in rooms] == [b"ab..", b"....", b"cdef"]


@pytest.mark.parametrize("kind", ["plain", "chunked"])
def test_pages_of_many_layers(cache, on_gpu, any_driver, kind):
    layers, page_count, page_size = 20, 96, 3072
    pool = numpy.frombuffer(random_bytes(layers * page_count * page_size), numpy.uint8).reshape(layers, page_count, -1)
    layout = {"page_size": page_size, "offsets": [layer * page_count * page_size for layer in range(layers)]}
    sources, places = (random.Random(seed).sample(range(page_count), 80) for seed in (1, 2))
    keys = [f"page-{page}" for page in sources]
    assert all(cache.put_pages(keys, on_gpu(pool.tobytes(), kind=kind), pages=sources, **layout))
    assert cache.get(keys[7]) == pool[:, sources[7]].tobytes()
    room, expected = on_gpu(pool.nbytes, kind=kind), numpy.zeros_like(pool)
    assert all(cache.get_pages(keys, room, pages=places, **layout))
    expected[:, places] = pool[:, sources]
    assert room.read() == expected.tobytes()


@pytest.mark.parametrize("last_device", [0, pytest.param(1, marks=pytest.mark.two_gpus)])
def test_random_pieces_of_every_kind_of_memory_in_one_call(node, cache, on_gpu, any_driver, last_device):
    """The first two allocations may touch, and the third has chunks, so that neighbours meet at both."""
    size = 4 * MIB
    arrays = [on_gpu(size), on_gpu(size), on_gpu(size, kind="chunked"), on_gpu(size, last_device)]
    with gpu.pinned(size) as (pinned, _), node.allocate(size) as shared:
        hosts = [bytearray(size), pinned, shared]
        bases = [each.address for each in arrays] + [
            ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in hosts
        ]
        chance = random.Random(3)
        runs = []
        for memory in range(len(bases)):
            cuts = [0, *sorted(chance.choices(range(size), k=60)), size]
            pieces = [(memory, start, end) for start, end in itertools.pairwise(cuts)]
            runs += [pieces[first : first + 3] for first in range(0, len(pieces), 3)]
        # The last piece of the first allocation is followed by the first of the second.
        runs[20:22] = [runs[20] + runs[21]]
        chance.shuffle(runs)
        pieces = [piece for run in runs for piece in run]
        counts = [len(pieces[first : first + 40]) for first in range(0, len(pieces), 40)]
        lists = (
            [bases[memory] + start for memory, start, _ in pieces],
            [end - start for _, start, end in pieces],
            counts,
        )
        joined = random_bytes(size * len(bases))
        keys, values, expected, at = [f"in-{index}" for index in range(len(counts))], [], {}, 0
        for index, (memory, start, end) in enumerate(pieces):
            if index % 40 == 0:
                values.append(bytearray())
            expected.setdefault(memory, bytearray(size))[start:end] = joined[at : at + end - start]
            values[-1] += joined[at : at + end - start]
            at += end - start
        cache.put_many(zip(keys, values, strict=True))
        assert cache.get_pointers(keys, *lists) == list(map(len, values))
        contents = [each.read() for each in arrays] + [each[:] for each in hosts]
        assert [content == expected[memory] for memory, content in enumerate(contents)] == [True] * len(bases)
        again = [f"out-{key}" for key in keys]
        assert all(cache.put_pointers(again, *lists))
        assert cache.get_bytes(again) == values


def test_threads_move_at_once_and_keep_their_own_context(cache, on_gpu):
    def work(index, source, room):
        for turn in range(5):
            cache.put(f"{index}-{turn}", source)
            cache.get_many({f"{index}-{turn}": room})
        return gpu.output_of("cuCtxGetCurrent", ctypes.c_void_p)

    contents = [random_bytes(MIB, seed) for seed in range(4)]
    rooms = [on_gpu(MIB) for _ in contents]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4), list(map(on_gpu, contents)), rooms)) == [None] * 4
    assert [room.read() for room in rooms] == contents


def test_an_address_that_is_used_again_is_looked_at_again(cache, on_gpu):
    with gpu.DeviceArray(b"first") as first:
        cache.put("first", Pointer(first.address, 5))
    second = on_gpu(b"the second", gpu.device_count() - 1)
    cache.put("second", Pointer(second.address, 10))
    assert cache.get_bytes(["first", "second"]) == [b"first", b"the second"]


@pytest.mark.parametrize("version", [2, 3])
def test_the_stream_of_an_array_is_waited_for(cache, on_gpu, version):
    array = on_gpu(1000)
    stream = gpu.new_stream() if version == 3 else 1
    array.interface = {"version": 3, "stream": stream} if version == 3 else {"version": 2}
    array.fill_later(7, stream, 0.1)
    cache.put("a", array)
    assert cache.get("a") == b"\7" * 1000


def test_a_get_into_a_tensor_comes_after_the_work_on_torchs_current_stream(cache, on_gpu, monkeypatch):
    tensor, stream = on_gpu(4, make=gpu.Tensor), gpu.new_stream()
    monkeypatch.setitem(sys.modules, "torch", gpu.torch_with_current_stream(stream))
    cache.put("a", b"abcd")
    tensor.fill_later(7, stream, 0.1)
    assert cache.get_many({"a": tensor}) == [4]
    with gpu.context():
        gpu.call("cuStreamSynchronize", stream)
    assert tensor.read() == b"abcd"


def test_a_timeout_ends_the_wait_for_a_stream(cache, on_gpu):
    array, stream = on_gpu(4), gpu.new_stream()
    array.interface = {"stream": stream}
    array.fill_later(7, stream, 1)
    with raises("TIMEOUT", "stream of GPU 0"):
        cache.put("a", array, timeout=0.01)
    assert cache.get("a") is None


@pytest.mark.parametrize(
    "interface",
    [
        {"shape": (2, 4), "typestr": "<f2"},
        {"shape": (2, 4), "typestr": "<V2", "strides": (8, 2)},
        {"shape": (2, 1, 4), "typestr": "<i2", "strides": (8, 999, 2)},
        {"shape": (2,), "typestr": "<M8[ns]"},
        {"shape": (), "typestr": "<c16"},
    ],
)
def test_shapes_types_and_strides(cache, on_gpu, interface):
    array = on_gpu(bytes(range(32)))
    array.interface = interface
    cache.put("a", array)
    assert cache.get("a") == bytes(range(16))


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda at: {"shape": (2, 4), "strides": (1, 2)}, "INVALID_ARGUMENT", "one after another"),
        (lambda at: {"data": (at, True)}, "INVALID_ARGUMENT", "read-only"),
        (lambda at: {"stream": 0}, "INVALID_ARGUMENT", "stream"),
        (lambda at: {"typestr": "|O"}, "INVALID_ARGUMENT", "Python objects"),
        (lambda at: {"mask": object()}, "INVALID_ARGUMENT", "mask"),
        (lambda at: {"data": None}, "INVALID_ARGUMENT", "malformed"),
        (lambda at: {"data": (4096, False)}, "INVALID_ARGUMENT", "knows no memory at 0x1000"),
        (lambda at: {"shape": (2**30,)}, "OUT_OF_RANGE", "beyond the GPU's memory"),
    ],
)
def test_a_wrong_array_fails_alone(cache, on_gpu, change, code, words):
    wrong, right = on_gpu(8), on_gpu(8)
    wrong.interface = change(wrong.address)
    cache.put("a", b"abcdefgh")
    with pytest.raises(BatchError, match=words) as caught:
        cache.get_many([("a", wrong), ("a", right)])
    assert (caught.value.code, caught.value.results) == (code, [None, 8])
    assert (wrong.read(), right.read()) == (bytes(8), b"abcdefgh")


def test_an_empty_array_has_no_address(cache, on_gpu):
    array = on_gpu(1)
    array.interface = {"shape": (0, 3), "data": (0, False)}
    assert (cache.put("a", array), cache.get("a")) == (True, b"")


def test_a_pointer_to_memory_that_was_freed_is_an_error(cache):
    with gpu.DeviceArray(8 * MIB) as array:
        pass
    with raises("INVALID_ARGUMENT", "no memory"):
        cache.put("a", Pointer(array.address, MIB))


def test_a_graph_that_is_being_captured_is_not_spoiled(cache, on_gpu):
    array, room, stream = on_gpu(b"abc"), on_gpu(3), gpu.new_stream()
    room.interface = {"stream": gpu.new_stream()}
    with gpu.capturing(stream), ThreadPoolExecutor() as pool:
        assert pool.submit(cache.put, "a", array).result()
        assert cache.get_many({"a": room}) == [3]
        array.interface = {"stream": stream}
        with raises("INVALID_ARGUMENT", "captured"):
            cache.put("b", array)
    assert room.read() == b"abc"


def test_addresses_that_are_reserved_and_not_mapped_are_no_memory(cache, on_gpu):
    array = on_gpu(gpu.CHUNK_BYTES, kind="chunked")
    with raises("OUT_OF_RANGE", "1 bytes beyond"):
        cache.put("a", Pointer(array.address + 1, gpu.CHUNK_BYTES))
