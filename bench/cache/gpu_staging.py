"""Moves GPU memory through a cache, for bench/rows/gpu.ts. Each line on standard input names one measurement."""

import json
import sys
import time

import farlane
import gpu

MIB = 2**20
BLOCK_COUNT = 128
PIECE_COUNT, PIECE_BYTES = 160, 4096


def gigabytes_per_second(work, seconds, before=lambda: None):
    spent = moved = 0
    while spent < seconds:
        before()
        started = time.perf_counter()
        work()
        spent += time.perf_counter() - started
        moved += BLOCK_COUNT * MIB
    return moved / spent / 1e9


def blocks(operation, where, seconds):
    """The link alone is the same call from memory that the agent has too."""
    base = {"gpu": array.address, "link": shared.address}[where]
    pieces = (keys, range(base, base + BLOCK_COUNT * MIB, MIB), [MIB] * BLOCK_COUNT)

    def put():
        assert all(cache.put_pointers(*pieces))

    def get():
        assert cache.get_pointers(*pieces) == pieces[2]

    if operation == "put":
        return gigabytes_per_second(put, seconds, cache.clear)
    cache.clear()
    put()
    return gigabytes_per_second(get, seconds)


def blocks_at(operation, rate, seconds):
    with gpu.simulating(bytesPerSecond=round(rate * 1e9), delayMicroseconds=0):
        return blocks(operation, "gpu", seconds)


def plain_copy(operation, seconds):
    def copy():
        for offset in range(0, BLOCK_COUNT * MIB, MIB):
            if operation == "put":
                gpu.call("cuMemcpyDtoHAsync_v2", host + offset, array.address + offset, MIB, 0)
            else:
                gpu.call("cuMemcpyHtoDAsync_v2", array.address + offset, host + offset, MIB, 0)
        gpu.call("cuStreamSynchronize", 0)

    with gpu.pinned(BLOCK_COUNT * MIB) as (_, host), gpu.context():
        return gigabytes_per_second(copy, seconds)


def driver_calls(version, piece_count):
    """Of a put and a get of 640 KiB for each key, from pages in an order in which none are neighbours."""
    page_size = PIECE_COUNT * PIECE_BYTES // piece_count
    offsets = range(0, piece_count * BLOCK_COUNT * page_size, BLOCK_COUNT * page_size)
    layout = {"page_size": page_size, "pages": range(BLOCK_COUNT)[::-1], "offsets": offsets}
    cache.clear()
    with gpu.simulating(version=version):
        before = gpu.call_count()
        assert all(cache.put_pages(keys, array, **layout)) and all(cache.get_pages(keys, array, **layout))
        return (gpu.call_count() - before) / 2


if len(sys.argv) == 1:
    sys.exit(0 if gpu.device_count() else 1)

keys = [f"block-{index}" for index in range(BLOCK_COUNT)]
measurements = {each.__name__: each for each in (blocks, blocks_at, plain_copy, driver_calls)}
with farlane.connect(metadata=sys.argv[1]) as node, gpu.DeviceArray(BLOCK_COUNT * MIB) as array:
    cache, shared = node.cache(), node.allocate(BLOCK_COUNT * MIB)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(measurements[name](*arguments), flush=True)
