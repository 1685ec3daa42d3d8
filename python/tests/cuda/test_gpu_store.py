"""Mooncake's store with pointers to a GPU, as vLLM gives them."""

import contextlib
import os

import pytest

from farlane.mooncake.store import MooncakeDistributedStore


@pytest.fixture
def store(holder):
    with contextlib.closing(MooncakeDistributedStore()) as opened:
        assert opened.setup("127.0.0.1", "P2PHANDSHAKE", 0, 2**24, "tcp", "", holder.address) == 0
        assert opened.remove_all() >= 0
        yield opened


@pytest.mark.parametrize("is_registered", [True, False])
def test_blocks_of_layers_that_each_have_their_own_tensor(store, on_gpu, is_registered):
    size, blocks = 4096, [5, 0, 3]
    contents = [os.urandom(8 * size) for _ in range(10)]
    sources, rooms = list(map(on_gpu, contents)), [on_gpu(8 * size) for _ in contents]
    if is_registered:
        assert {store.register_buffer(each.address, each.byte_length) for each in sources + rooms} == {0}

    def lists_of(layers):
        pointers = [[layer.address + block * size for layer in layers] for block in blocks]
        return list(map(str, blocks)), pointers, [[size] * 10] * 3

    assert store.batch_put_from_multi_buffers(*lists_of(sources)) == [0] * 3
    assert store.batch_get_into_multi_buffers(*lists_of(rooms)) == [10 * size] * 3
    for room, content in zip(rooms, contents, strict=True):
        parts = [content[block * size :][:size] if block in blocks else bytes(size) for block in range(8)]
        assert room.read() == b"".join(parts)


def test_arrays_and_ranges(store, on_gpu):
    room = on_gpu(b"........")
    assert [store.put("a", on_gpu(b"abcdef")), store.register_buffer(room.address, 8)] == [0, 0]
    assert store.get_into_ranges([room.address], [["a"]], [[[0, 5, 7]]], [[[4, 0, 0]]], [[[2, 3, 2]]]) == [
        [[2, 3, -600]]
    ]
    assert (room.read(), store.unregister_buffer(room.address)) == (b"ef...abc", 0)


def test_a_range_that_ends_beyond_its_allocation_is_refused(store, on_gpu, caplog):
    array = on_gpu(100)
    assert [store.register_buffer(array.address, 2**30), store.put_from("a", array.address, 2**30)] == [-600, -600]
    assert ["beyond the GPU's memory" in line for line in caplog.messages] == [True, True]
