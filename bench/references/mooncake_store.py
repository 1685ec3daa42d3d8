"""Lends memory to, or measures, whichever `mooncake.store` is on PYTHONPATH.

It prints "ready", and ends with its input. With --lend-bytes it only lends. Otherwise
each line of input is a number of threads and starts a round, whose rates it prints as
a line of JSON.
"""

import argparse
import ctypes
import json
import math
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from mooncake.store import MooncakeDistributedStore, MooncakeHostMemAllocator

KEY_PREFIX = "Llama-3-70B@tp_rank:0@pp_rank:0@"
LOCAL_BUFFER_BYTES = 16 * 2**20
# A prime, so that bytes which land whole pages away from their place do not match.
PERIOD_BYTES = 1_048_573


@dataclass
class Batch:
    keys: list[str]
    addresses: list[int]
    sizes: list[int]


def expect_zero(what: str, code: int) -> None:
    if code != 0:
        sys.exit(f"{what} gave {code}")


def time_calls(
    call: Callable[[Batch], list[int]],
    batches: Iterable[Batch],
    limit_seconds: float,
    thread_count: int,
) -> tuple[list[list[int]], float]:
    """Gives the results of the leading batches that it had time for, and the seconds."""
    results = []
    remaining = iter(batches)
    started_at = time.perf_counter()

    def call_in_turn() -> None:
        for batch in remaining:
            results.append(call(batch))
            if time.perf_counter() - started_at >= limit_seconds:
                break

    with ThreadPoolExecutor(thread_count) as threads:
        for future in [threads.submit(call_in_turn) for _ in range(thread_count)]:
            future.result()
    return results, time.perf_counter() - started_at


class Load:
    """Values on scattered pages of one memory."""

    def __init__(self, store: Any, options: argparse.Namespace) -> None:
        self.store = store
        self.options = options
        self.size: int = options.values * options.value_bytes
        self.owner: Any
        if options.allocator:
            self.owner = MooncakeHostMemAllocator()
            self.address: int = self.owner.alloc(self.size)
        else:
            self.owner = mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.owner))
        expect_zero("register_buffer", store.register_buffer(self.address, self.size))
        self.put, self.get = store.batch_put_from, store.batch_get_into
        self.batches = self.lay_out()

    def lay_out(self) -> list[Batch]:
        options = self.options
        step = round(options.values * 0.618034)
        while math.gcd(step, options.values) != 1:
            step += 1
        pages = (index * step % options.values for index in range(options.values))
        addresses = [self.address + page * options.value_bytes for page in pages]
        sizes = [options.value_bytes] * options.batch
        return [
            Batch([], addresses[first : first + options.batch], sizes)
            for first in range(0, options.values, options.batch)
        ]

    def fill(self, tile: bytes) -> None:
        for offset in range(0, self.size, PERIOD_BYTES):
            ctypes.memmove(self.address + offset, tile, min(PERIOD_BYTES, self.size - offset))

    def check(self, batches: list[Batch], tile: bytes) -> None:
        value_bytes = self.options.value_bytes
        tiles = tile * (2 + value_bytes // PERIOD_BYTES)
        for address in (at for batch in batches for at in batch.addresses):
            phase = (address - self.address) % PERIOD_BYTES
            if not tiles.startswith(ctypes.string_at(address, value_bytes), phase):
                sys.exit(f"wrong bytes at offset {address - self.address}")

    def run_round(self, thread_count: int) -> dict[str, float]:
        """Puts new values until all are in or the time is up, and then reads those."""
        options = self.options
        if options.empty:
            self.store.remove_all(True)
        tile = os.urandom(PERIOD_BYTES)
        self.fill(tile)
        for batch in self.batches:
            batch.keys = [KEY_PREFIX + os.urandom(32).hex() for _ in batch.addresses]

        puts, put_seconds = time_calls(
            lambda batch: self.put(batch.keys, batch.addresses, batch.sizes),
            self.batches,
            options.put_seconds,
            thread_count,
        )
        for code in (code for codes in puts for code in codes):
            expect_zero("a put", code)
        stored = self.batches[: len(puts)]

        ctypes.memset(self.address, 0, self.size)
        gets, get_seconds = time_calls(
            lambda batch: self.get(batch.keys, batch.addresses, batch.sizes),
            cycle(stored),
            options.seconds,
            thread_count,
        )
        if {size for sizes in gets for size in sizes} != {options.value_bytes}:
            sys.exit("a get has missed")
        self.check(stored[: len(gets)], tile)

        rates = {
            "put": len(puts) * options.batch / put_seconds,
            "get": len(gets) * options.batch / get_seconds,
            "storedShare": len(stored) / len(self.batches),
        }
        if options.lookups:
            lookups, lookup_seconds = time_calls(
                lambda batch: self.store.batch_is_exist(batch.keys),
                cycle(stored),
                options.seconds,
                thread_count,
            )
            if {answer for answers in lookups for answer in answers} != {1}:
                sys.exit("a lookup has missed")
            rates["lookup"] = len(lookups) * options.batch / lookup_seconds
        return rates


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--master", required=True, help="its host and port")
    add("--lend-bytes", type=int, default=0)
    add("--values", type=int, default=1024, help="how many a round puts at most")
    add("--value-bytes", type=int, default=4096)
    add("--batch", type=int, default=128, help="keys in a call")
    add("--seconds", type=float, default=0.5, help="how long it gets, and looks up")
    add("--put-seconds", type=float, default=1, help="how long it puts at most")
    add("--lookups", action="store_true", help="also measure batch_is_exist")
    add("--empty", action="store_true", help="remove all keys before each round")
    add("--allocator", action="store_true", help="use MooncakeHostMemAllocator's memory")
    options = parser.parse_args()
    if options.values % options.batch != 0:
        parser.error("--values must be a multiple of --batch")
    return options


def main() -> None:
    options = parse_options()
    store = MooncakeDistributedStore()
    sizes = (options.lend_bytes, LOCAL_BUFFER_BYTES)
    expect_zero(
        "setup",
        store.setup("127.0.0.1", "P2PHANDSHAKE", *sizes, "tcp", "", options.master),
    )
    load = None if options.lend_bytes else Load(store, options)
    print("ready", flush=True)
    for line in sys.stdin:
        if load:
            print(json.dumps(load.run_round(int(line))), flush=True)
    store.close()


if __name__ == "__main__":
    main()
