"""Measures `batch_transfer_sync_write` of whichever `mooncake.engine` is on PYTHONPATH.

It starts its target as a second process, and prints "ready". Each line of input starts
a round, whose bytes a second it prints. It ends with its input.
"""

import argparse
import ctypes
import mmap
import os
import random
import subprocess
import sys
import time
import zlib

from mooncake.engine import TransferEngine

MEMORY_BYTES = 64 * 2**20
# A prime, so that bytes which land whole blocks away from their place do not match.
PERIOD_BYTES = 1_048_573


def expect_zero(what: str, code: int) -> None:
    if code != 0:
        sys.exit(f"{what} gave {code}")


class End:
    def __init__(self, is_managed: bool) -> None:
        self.engine = TransferEngine()
        expect_zero("initialize", self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        if is_managed:
            self.address: int = self.engine.allocate_managed_buffer(MEMORY_BYTES)
        else:
            self.memory = mmap.mmap(-1, MEMORY_BYTES, flags=mmap.MAP_PRIVATE)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
            code = self.engine.register_memory(self.address, MEMORY_BYTES)
            expect_zero("register_memory", code)
        ctypes.memset(self.address, 0, MEMORY_BYTES)

    def fill(self) -> None:
        tile = os.urandom(PERIOD_BYTES)
        for offset in range(0, MEMORY_BYTES, PERIOD_BYTES):
            length = min(PERIOD_BYTES, MEMORY_BYTES - offset)
            ctypes.memmove(self.address + offset, tile, length)

    def checksum(self, offsets: list[int], block_bytes: int) -> int:
        crc = 0
        for offset in offsets:
            crc = zlib.crc32(ctypes.string_at(self.address + offset, block_bytes), crc)
        return crc


def scattered(seed: int, block_bytes: int) -> list[int]:
    offsets = list(range(0, MEMORY_BYTES, block_bytes))
    random.Random(seed).shuffle(offsets)
    return offsets


def serve(end: End, options: argparse.Namespace) -> None:
    """For each number that it reads, it gives the checksum of that many blocks."""
    offsets = scattered(2, options.block_bytes)
    print(end.engine.get_rpc_port(), end.address, flush=True)
    for line in sys.stdin:
        print(end.checksum(offsets[: int(line)], options.block_bytes), flush=True)


def measure(end: End, options: argparse.Namespace) -> None:
    target = subprocess.Popen(
        [sys.executable, *sys.argv, "--target"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert target.stdin and target.stdout
    port, base = map(int, target.stdout.readline().split())
    peer, count, block_bytes = f"127.0.0.1:{port}", options.blocks, options.block_bytes
    offsets = scattered(1, block_bytes)
    local = [end.address + offset for offset in offsets]
    remote = [base + offset for offset in scattered(2, block_bytes)]
    batches = [(local[first : first + count], remote[first : first + count]) for first in range(0, len(local), count)]
    lengths = [block_bytes] * count
    print("ready", flush=True)
    for _ in sys.stdin:
        end.fill()
        call_count, started_at = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started_at) < options.seconds:
            batch = batches[call_count % len(batches)]
            code = end.engine.batch_transfer_sync_write(peer, *batch, lengths)
            expect_zero("a write", code)
            call_count += 1
        written = offsets[: call_count * count]
        print(len(written), file=target.stdin, flush=True)
        if int(target.stdout.readline()) != end.checksum(written, block_bytes):
            sys.exit("the target has wrong bytes")
        print(f"rate {call_count * count * block_bytes / seconds}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--block-bytes", type=int, default=4096)
    add("--blocks", type=int, default=128, help="in a call")
    add("--seconds", type=float, default=0.5, help="of a round")
    add("--managed", action="store_true", help="use allocate_managed_buffer")
    add("--target", action="store_true", help="be the second process")
    options = parser.parse_args()
    (serve if options.target else measure)(End(options.managed), options)


if __name__ == "__main__":
    main()
