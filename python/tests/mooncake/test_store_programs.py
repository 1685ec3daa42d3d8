"""The calls that the connectors of vLLM, SGLang and LMCache make, in their order and from their threads."""

import asyncio
import ctypes
import queue
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from mooncake.store import MooncakeHostMemAllocator, ReplicateConfig

from support import LIMIT_SECONDS

PAGE = 4096


def random_pages(*shape):
    return numpy.random.default_rng(7).integers(0, 256, (*shape, PAGE), numpy.uint8)


def write_and_read_at_once(write, read, jobs):
    """One thread reads each job as soon as the other has written it, while that goes on."""
    written = queue.Queue()
    with ThreadPoolExecutor(2) as threads:
        writer = threads.submit(lambda: [written.put((job, write(job))) for job in jobs])
        reader = threads.submit(lambda: [read(written.get(timeout=LIMIT_SECONDS)[0]) for _ in jobs])
        writer.result()
        reader.result()


def test_vllm_sends_and_receives_blocks_of_many_layers(new_store, store, holder):
    """Its tensors are on a GPU. These are the host's."""
    worker = new_store()
    config = {
        "local_hostname": "127.0.0.1",
        "metadata_server": "",
        "global_segment_size": str(2**26),
        "local_buffer_size": str(2**32),
        "protocol": "rdma",
        "rdma_devices": "",
        "master_server_addr": holder.address,
    }
    assert worker.setup(config) == 0
    layers = [layer.copy() for layer in random_pages(40, 2, 64)]
    assert {worker.register_buffer(layer.ctypes.data, layer.nbytes) for layer in layers} == {0}

    def keys_of(blocks):
        return [f"model@tp_rank:0@pp_rank:0@{block:064x}" for block in blocks]

    def pieces_of(blocks):
        pointers = [[half[block].ctypes.data for layer in layers for half in layer] for block in blocks]
        return pointers, [[PAGE] * 80] * len(blocks)

    def send(blocks):
        assert worker.batch_is_exist(keys_of(blocks)) == [0] * 8
        assert worker.batch_put_from_multi_buffers(keys_of(blocks), *pieces_of(blocks), ReplicateConfig()) == [0] * 8

    def receive(blocks):
        into = pieces_of([block + 32 for block in blocks])
        assert worker.batch_get_into_multi_buffers(keys_of(blocks), *into) == [80 * PAGE] * 8

    write_and_read_at_once(send, receive, [range(first, first + 8) for first in range(0, 32, 8)])
    assert all((layer[:, :32] == layer[:, 32:]).all() for layer in layers)
    assert store.batch_is_exist(keys_of(range(30, 34))) == [1, 1, 0, 0]
    assert worker.batch_get_into_multi_buffers(keys_of([99]), *pieces_of([0])) == [-704]


@pytest.mark.parametrize("is_standalone", [False, True])
def test_sglang_backs_up_and_prefetches_pages(new_store, store, holder, host_agent, is_standalone):
    # The pool comes before the store.
    size = 2 * 2 * 512 * PAGE
    address = MooncakeHostMemAllocator().alloc(size)
    pool = numpy.frombuffer((ctypes.c_byte * size).from_address(address), numpy.uint8).reshape(2, 512, 2, PAGE)
    pool[0] = random_pages(512, 2)
    rank = new_store()
    if is_standalone:
        assert rank.setup_dummy(size, 2**24, host_agent.socket) == 0
    else:
        assert rank.setup("localhost", "P2PHANDSHAKE", 2**26, 2**24, "tcp", "", holder.address, None) == 0
    assert [rank.put("warmup", bytes(PAGE)), rank.is_exist("warmup"), rank.get("warmup")] == [0, 1, bytes(PAGE)]
    assert rank.register_buffer(address, size) == 0

    def batch_of(pages, side):
        keys = [f"{page:064x}_0_{half}" for page in pages for half in "kv"]
        return keys, [half.ctypes.data for page in pages for half in pool[side, page]], [PAGE] * len(keys)

    def back_up(pages):
        assert rank.batch_is_exist(batch_of(pages, 0)[0]) == [0] * 256
        assert rank.batch_put_from(*batch_of(pages, 0)) == [0] * 256

    def prefetch(pages):
        assert rank.batch_is_exist(batch_of(pages, 1)[0]) == [1] * 256
        assert rank.batch_get_into(*batch_of(pages, 1)) == [PAGE] * 256

    write_and_read_at_once(back_up, prefetch, [range(first, first + 128) for first in range(0, 512, 128)])
    assert (pool[0] == pool[1]).all()
    assert rank.remove_all() > 0
    assert store.batch_is_exist(batch_of(range(512), 0)[0]) == [0] * 1024


def test_lmcache_puts_chunks_from_many_threads_and_abandons_one(new_store, store, holder, caplog):
    engine = new_store()
    config = {
        "local_hostname": "localhost",
        "metadata_server": "P2PHANDSHAKE",
        "global_segment_size": "0",
        "local_buffer_size": "1073741824",
        "protocol": "tcp",
        "device_name": "",
        "master_server_address": holder.address,
    }
    assert engine.setup(config) == 0
    replicas = ReplicateConfig()
    replicas.replica_num = 1
    replicas.preferred_segment = engine.get_hostname()
    pool = random_pages(2, 16, 128)
    chunks, rooms = pool
    chunk_bytes = chunks[0].nbytes
    assert engine.register_buffer(pool.ctypes.data, pool.nbytes) == 0
    keys = [f"vllm@model@1@0@{index:x}" for index in range(16)]
    # The last chunk of a prompt is short.
    sizes = [chunk_bytes] * 15 + [PAGE]

    has_begun = threading.Event()

    def put_parts():
        has_begun.set()
        engine.put_parts("parts", struct.pack("7i", *range(7)), chunks[0].data)

    async def serve():
        puts = zip(keys, chunks, sizes, strict=True)
        calls = [
            asyncio.to_thread(engine.put_from, key, chunk.ctypes.data, size, replicas) for key, chunk, size in puts
        ]
        assert await asyncio.gather(*calls) == [0] * 16
        parts = asyncio.create_task(asyncio.to_thread(put_parts))
        await asyncio.to_thread(has_begun.wait, LIMIT_SECONDS)
        parts.cancel()
        pointers = [room.ctypes.data for room in rooms]
        assert await asyncio.to_thread(engine.batch_get_into, keys, pointers, [chunk_bytes] * 16) == sizes

    asyncio.run(serve())
    assert (chunks[:15] == rooms[:15]).all() and (chunks[15, 0] == rooms[15, 0]).all()
    assert (rooms[15, 1:] == random_pages(2, 16, 128)[1, 15, 1:]).all()
    found, missing = engine.batch_get_buffer(["parts", "none"])
    assert (missing, struct.unpack_from("7i", memoryview(found)[:28])) == (None, tuple(range(7)))
    assert bytes(memoryview(found)[28:]) == chunks[0].tobytes()
    assert [engine.unregister_buffer(pool.ctypes.data), engine.close()] == [0, 0]
    assert ["preferred_segment has no effect" in line for line in caplog.messages] == [True]


def test_lmcache_makes_a_tensor_of_a_buffer(torch, store):
    tensor = torch.arange(64, dtype=torch.bfloat16)
    assert store.put_parts("a", bytes(28), tensor) == 0
    assert torch.frombuffer(store.get_buffer("a"), dtype=torch.bfloat16, offset=28, count=64).equal(tensor)
