"""What staging asks of the driver, and what it leaves running."""

import gc
import os
import signal
import threading
import weakref

import pytest

import farlane
import gpu
from farlane import Pointer
from farlane._memory.buffer import mappings
from farlane._memory.slots import Slots
from support import MIB, raises, stopped, wait_until

pytestmark = pytest.mark.simulated

COPIES = (
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpy2DAsync_v2",
    "cuMemcpyBatchAsync",
    "cuMemcpyBatchAsync_v2",
)


def calls_in(work, names):
    """Gives those that were made, and how often."""
    before = {name: gpu.call_count(name) for name in names}
    work()
    return {name: count for name in names if (count := gpu.call_count(name) - before[name])}


def blocks_of(array, count):
    size = array.byte_length // count
    return {f"block-{index}": Pointer(array.address + index * size, size) for index in range(count)}


@pytest.mark.parametrize(
    ("version", "expected"),
    [(13000, {"cuMemcpyBatchAsync_v2": 6}), (12080, {"cuMemcpyBatchAsync": 6}), (12040, {"cuMemcpy2DAsync_v2": 36})],
)
def test_copies_grow_with_the_slots_and_not_with_the_pieces(cache, on_gpu, version, expected):
    """Six keys fill a slot. A driver with no batch copy gets one call for each key."""
    pool, keys = on_gpu(160 * 36 * 4096), list(map(str, range(36)))
    layout = {"page_size": 4096, "pages": range(36), "offsets": range(0, pool.byte_length, 36 * 4096)}
    with gpu.simulating(version=version):
        for move in (cache.put_pages, cache.get_pages):
            calls = calls_in(lambda: move(keys, pool, **layout), (*COPIES, "cuPointerGetAttributes", "all"))  # noqa: B023
            assert calls.pop("all") < 160
            assert calls.pop("cuPointerGetAttributes") <= 4
            assert calls == expected


@pytest.mark.parametrize("driver", [{}, {"usesHostPointers": 0}])
def test_no_batch_is_made_that_real_drivers_have_failed(cache, on_gpu, driver):
    content = os.urandom(40_000)
    array, room = on_gpu(content), on_gpu(len(content))
    with gpu.simulating(**driver):
        for move, start in ((cache.put_pointers, array.address), (cache.get_pointers, room.address)):
            move(["a"], range(start, start + 40_000, 2), [1] * 20_000, [20_000])
    assert cache.get("a") == room.read()[::2] == content[::2]


def test_neighbours_make_one_copy(cache, on_gpu):
    blocks = blocks_of(on_gpu(MIB), 256)
    assert calls_in(lambda: cache.put_many(blocks), COPIES) == {"cuMemcpyDtoHAsync_v2": 1}
    assert calls_in(lambda: cache.get_many(blocks), COPIES) == {"cuMemcpyHtoDAsync_v2": 1}


def test_the_driver_is_not_asked_about_the_hosts_buffers_nor_about_each_of_its_pointers(cache, on_gpu):
    on_gpu(1)
    assert calls_in(lambda: cache.put("a", bytearray(MIB)), ["all"]) == {}
    memory = bytearray(os.urandom(MIB))
    start = farlane._memory.spans.address_of(memoryview(memory))
    pointers = range(start, start + MIB, 128), [128] * 8192, [8192]
    assert calls_in(lambda: cache.put_pointers(["b"], *pointers), ["all"])["all"] < 1024
    assert cache.get("b") == memory


def test_pinned_memory_stays_the_hosts(cache):
    with gpu.pinned(MIB) as (memory, address):
        memory[:] = os.urandom(MIB)
        assert calls_in(lambda: cache.put("a", Pointer(address, MIB)), COPIES) == {}
        assert cache.get("a") == memory[:]


def test_a_slot_is_pinned_once_for_all_gpus_and_unpinned_at_the_end(holder, on_gpu):
    arrays = [on_gpu(MIB, device) for device in (0, 1, 0)]

    def use_a_node():
        with farlane.connect(metadata=holder.metadata) as node:
            for index, array in enumerate(arrays):
                node.cache().put(f"pinned-{index}", array)
        gc.collect()

    gc.collect()
    assert calls_in(use_a_node, ["cuMemHostRegister_v2", "cuMemHostUnregister"]) == {
        "cuMemHostRegister_v2": 1,
        "cuMemHostUnregister": 1,
    }


def test_a_slot_is_unpinned_and_forgotten_before_another_thread_can_get_its_addresses(on_gpu):
    """A GPU, or the agent, would go on copying to the old pages."""
    slots, array, seen = Slots(), on_gpu(2), []
    slots.copy([(array.address, array.address + 1, 1)])
    slot = slots.take(1)
    address = slot.address
    gc.collect()
    before = gpu.call_count("cuMemHostUnregister")
    # This is the first to run once it has been unmapped.
    weakref.finalize(
        slot, lambda: seen.extend([gpu.call_count("cuMemHostUnregister"), mappings.find(address, address)])
    )
    del slot
    assert seen == [before + 1, None]


def test_a_get_ends_only_once_the_bytes_are_on_the_device(cache, on_gpu):
    blocks = blocks_of(on_gpu(8 * MIB), 8)
    cache.put_many(blocks)
    with gpu.simulating(delayMicroseconds=50_000):
        assert cache.get_many(blocks) == [MIB] * 8
        assert gpu.unfinished_count() == 0


@pytest.mark.parametrize("name", ["cuMemcpyHtoDAsync_v2", "cuEventRecord", "cuEventSynchronize"])
def test_no_copy_runs_on_after_the_driver_has_failed(cache, on_gpu, name):
    content = os.urandom(8 * MIB)
    room = on_gpu(len(content))
    cache.put_many(blocks_of(on_gpu(content), 8))
    with gpu.simulating(delayMicroseconds=50_000):
        gpu.fail_once(name, 700, after=1)
        with raises("SYSTEM_ERROR", rf"{name} with CUDA_ERROR_ILLEGAL_ADDRESS \(700\)"):
            cache.get_many(blocks_of(room, 8))
        assert gpu.unfinished_count() == 0
    assert (cache.get_many(blocks_of(room, 8)), room.read()) == ([MIB] * 8, content)


def test_the_default_stream_is_refused_while_a_blocking_stream_is_captured(cache, on_gpu):
    array = on_gpu(1)
    array.interface["stream"] = 1
    gpu.fail_once("cuStreamIsCapturing", 906)
    with raises("INVALID_ARGUMENT", "while a blocking stream is captured"):
        cache.put("a", array)


def test_a_slot_that_cannot_be_pinned_is_an_error_and_is_tried_again(cache, on_gpu):
    array = on_gpu(b"x" * (20 * MIB))
    gpu.fail_once("cuMemHostRegister_v2", 2)
    with raises("SYSTEM_ERROR", "cuMemHostRegister_v2 with CUDA_ERROR_OUT_OF_MEMORY"):
        cache.put("a", array)
    assert cache.put("a", array)


def test_no_copy_runs_on_after_a_timeout(node, cache, on_gpu):
    blocks = blocks_of(on_gpu(32 * MIB), 32)
    cache.put_many(blocks)
    with gpu.simulating(delayMicroseconds=400_000), stopped(node.agent_pid):
        with raises("TIMEOUT"):
            cache.put_many(blocks, timeout=0.01)
        assert gpu.unfinished_count() == 0


def test_no_copy_runs_on_after_ctrl_c(cache, on_gpu):
    def interrupt():
        wait_until(lambda: gpu.unfinished_count() == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    blocks = blocks_of(on_gpu(32 * MIB), 32)
    cache.put_many(blocks)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupter = threading.Thread(target=interrupt)
    with gpu.simulating(bytesPerSecond=10 * MIB), pytest.raises(KeyboardInterrupt):
        interrupter.start()
        cache.get_many(blocks)
    assert gpu.unfinished_count() == 0
    interrupter.join()
    signal.signal(signal.SIGINT, before)
