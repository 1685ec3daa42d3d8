"""GPUDirect on the simulated card, and with FARLANE_GPU=real on the host's cards."""

import contextlib
import ctypes
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import farlane
import gpu
from farlane import Pointer
from farlane._agent.deadline import Deadline
from farlane.mooncake.store import MooncakeDistributedStore
from support import MIB, Process, Server, raises

SUPPORT = Path(__file__).resolve().parents[3] / "build/test/support/simulated-fabric.js"
# Each line is a call of the fabric's.
FABRIC = f"""
    import {{ createInterface }} from 'node:readline';
    import {{ SimulatedFabric }} from {json.dumps(SUPPORT.as_uri())};
    const fabric = SimulatedFabric.create();
    console.log(JSON.stringify(fabric.env));
    for await (const line of createInterface(process.stdin)) {{
      const [name, ...rest] = JSON.parse(line);
      console.log(JSON.stringify(fabric[name](...rest) ?? null));
    }}
    fabric.dispose();
"""


@pytest.fixture(scope="module")
def fabric():
    """Gives a function that calls a method of test/support/simulated-fabric.ts."""
    if gpu.IS_REAL:
        if not any(Path("/sys/class/infiniband").glob("*")):
            pytest.skip("needs rdma-card")
        yield None
        return
    if not (gpu.SIMULATED_FOLDER.parent / "fabric").exists():
        pytest.skip("needs libibverbs-dev")

    def call(*words):
        print(json.dumps(words), file=process.stdin, flush=True)
        return json.loads(process.read_line())

    command = [shutil.which("node"), "--input-type=module", "-e", FABRIC]
    with Process(command) as process, pytest.MonkeyPatch.context() as patch:
        for name, value in json.loads(process.read_line()).items():
            patch.setenv(name, value)
        yield call
        violations = call("counters")["violations"]
        process.communicate()
    assert violations == 0


@pytest.fixture(scope="module")
def holder(fabric):
    with Server.holder(64 * MIB) as server:
        yield server


@pytest.fixture(scope="module")
def host_agent(holder):
    """Without shared memory, the holder is as one on another host."""
    with Server.agent("--metadata", holder.metadata, "--transport", "rdma") as server:
        yield server


@pytest.fixture
def new_node(host_agent, fabric):
    """Each probes anew. One with options has an agent of its own."""

    def connect(**options):
        return stack.enter_context(farlane.connect(**options or {"agent": host_agent.socket}))

    with contextlib.ExitStack() as stack:
        yield connect
    if fabric:
        fabric("heal")


@contextlib.contextmanager
def staging(is_expected):
    """Only the simulated driver counts copies."""
    if gpu.IS_REAL:
        yield
        return
    before = gpu.call_count("cuEventSynchronize")
    yield
    assert (gpu.call_count("cuEventSynchronize") > before) == is_expected


def move_both_ways(cache, array, *, is_staged, offset=0, size=None):
    size = size or array.byte_length
    ours, theirs, key = os.urandom(size), os.urandom(size), os.urandom(8).hex()
    array.write(ours, offset)
    cache.put(f"theirs-{key}", theirs)
    with staging(is_staged):
        assert cache.put(key, Pointer(array.address + offset, size))
    with staging(is_staged):
        assert cache.get_many({f"theirs-{key}": Pointer(array.address + offset, size)}) == [size]
    assert (cache.get(key) == ours, array.read(offset, size) == theirs) == (True, True)


@pytest.mark.parametrize("kind", ["plain", "chunked"])
def test_registered_memory_moves_with_no_copy_and_only_within_its_bounds(new_node, on_gpu, caplog, kind):
    node, array = new_node(), on_gpu(3 * MIB, kind=kind)
    cache, start, size = node.cache(), MIB + 512, MIB + 1000
    with node.register(Pointer(array.address + start, size)) as registration:
        assert registration.is_direct, caplog.text
        assert array.read() == bytes(3 * MIB)
        move_both_ways(cache, array, is_staged=False, offset=start, size=size)
        assert array.read(0, start) + array.read(start + size) == bytes(3 * MIB - size)
        move_both_ways(cache, array, is_staged=True, offset=start, size=size + 1)
        with raises("INVALID_ARGUMENT", "overlap"):
            node.register(array)
    assert not registration.is_direct
    move_both_ways(cache, array, is_staged=True, offset=start, size=size)
    assert caplog.messages == []


def test_one_call_mixes_registered_staged_and_shared_memory(new_node, on_gpu):
    node = new_node()
    cache, contents = node.cache(), {os.urandom(8).hex(): os.urandom(5000) for _ in range(3)}
    rooms = [on_gpu(5000), on_gpu(5000), node.allocate(5000)]
    assert [node.register(room).is_direct for room in rooms[1:]] == [True, False]
    cache.put_many(contents)
    assert cache.get_many([*zip(contents, rooms, strict=True), ("missing", rooms[1])]) == [5000, 5000, 5000, None]
    assert [rooms[0].read(), rooms[1].read(), rooms[2][:]] == list(contents.values())


def test_a_holder_that_rdma_does_not_reach_gets_staged_bytes(new_node, on_gpu):
    with Server.holder(16 * MIB, "--transport", "tcp") as distant:
        node, array = new_node(metadata=distant.metadata, transports=["rdma", "tcp"]), on_gpu(10_000)
        assert node.register(array).is_direct
        move_both_ways(node.cache(), array, is_staged=True)


@pytest.mark.parametrize("chunk", [0, 1])
def test_memory_that_was_remapped_is_exported_again(new_node, on_gpu, chunk):
    node, array = new_node(), on_gpu(2 * gpu.CHUNK_BYTES, kind="chunked")
    node.register(array)
    array.remap(chunk * gpu.CHUNK_BYTES)
    move_both_ways(node.cache(), array, is_staged=False, offset=gpu.CHUNK_BYTES - 100, size=200)


def test_calls_outlast_a_registration_that_another_thread_closes(new_node, on_gpu):
    node, content, is_done = new_node(), os.urandom(MIB), threading.Event()
    cache, array = node.cache(), on_gpu(content)

    def move():
        while not is_done.is_set():
            key = os.urandom(8).hex()
            assert cache.put(key, array)
            assert cache.get_many({key: array}) == [MIB]
            assert cache.get(key) == content

    with ThreadPoolExecutor() as pool:
        moving = [pool.submit(move) for _ in range(3)]
        try:
            for _ in range(20):
                node.register(array).close()
        finally:
            is_done.set()
        for each in moving:
            each.result()


def test_the_agent_refuses_a_dmabuf_that_is_too_short_and_probes_only_a_small_one(new_node, on_gpu):
    node, array, deadline = new_node(), on_gpu(2 * MIB), Deadline(None)
    session, shared = node._session, node.allocate(1)
    shared._mapping.share_with(session, deadline)
    for memory in (node.register(array)._id, shared._mapping.id, 2**40):
        with raises("INVALID_ARGUMENT", "a probe takes|no memory has been shared"):
            session.ask({"op": "memory.probe", "memory": memory}, deadline)
    with gpu.context():
        descriptor = gpu.output_of("cuMemGetHandleForAddressRange", ctypes.c_int, array.address, MIB, 1, 0)
    request = {"op": "memory.share", "memory": 2**40, "address": array.address, "byteLength": MIB, "dmabuf": True}
    with open(descriptor, "rb"), raises("OUT_OF_RANGE"):
        session.ask_with_descriptor({**request, "offset": 1}, descriptor, deadline)


@pytest.mark.simulated
@pytest.mark.parametrize("registers_again", [False, True])
def test_an_address_that_is_used_again_reaches_the_new_memory(new_node, on_gpu, registers_again):
    node = new_node()
    # The other GPU's probe makes copies, which must not count as staging.
    node.register(on_gpu(1, device=1))
    with gpu.DeviceArray(8192) as first:
        node.register(first)
    second = on_gpu(8192, device=1)
    assert second.address == first.address
    if registers_again:
        assert node.register(second).is_direct
    move_both_ways(node.cache(), second, is_staged=False)


@pytest.mark.simulated
def test_a_gpu_that_needs_it_is_flushed_and_its_synchronous_copies_are_made_so(new_node, on_gpu):
    node, array, syncs = new_node(), on_gpu(8192), ctypes.c_uint()
    with gpu.simulating(needsFlush=1):
        assert node.register(array).is_direct
        move_both_ways(node.cache(), array, is_staged=False)
    with gpu.context():
        outputs = (ctypes.c_void_p * 1)(ctypes.addressof(syncs))
        gpu.call("cuPointerGetAttributes", 1, (ctypes.c_int * 1)(6), outputs, array.address)
    assert syncs.value == 1


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("driver", "card", "kind", "words"),
    [
        ({"dmabuf": 0}, {}, "plain", "exports no dma-bufs"),
        ({"bar1Bytes": 2**17}, {}, "plain", "CUDA_ERROR_OUT_OF_MEMORY"),
        ({"dropsRemoteWrites": 1}, {}, "plain", "writes did not arrive"),
        ({}, {"dropsWrites": True}, "plain", "writes did not arrive"),
        ({}, {"isSupported": False}, "plain", "dma-buf"),
        ({}, {"windowBytes": 2**18}, "plain", "dma-buf"),
        ({}, {}, "managed", "managed memory"),
        ({}, None, "plain", "does not use RDMA"),
    ],
)
def test_otherwise_it_is_staged_and_one_warning_says_why(
    new_node, holder, fabric, on_gpu, caplog, driver, card, kind, words
):
    node = new_node(metadata=holder.metadata, transports=["tcp"]) if card is None else new_node()
    arrays = [on_gpu(MIB, kind=kind) for _ in range(2)]
    fabric("dmabuf", card or {})
    with gpu.simulating(**driver):
        assert [node.register(array).is_direct for array in arrays] == [False, False]
    [warning] = caplog.messages
    assert "GPUDirect is not used" in warning and words in warning
    move_both_ways(node.cache(), arrays[0], is_staged=True)


def test_mooncakes_register_buffer_uses_it(holder, on_gpu, monkeypatch):
    monkeypatch.setenv("FARLANE_TRANSPORT", "rdma")
    array = on_gpu(b"abcd....")
    with contextlib.closing(MooncakeDistributedStore()) as store:
        assert store.setup("127.0.0.1", "P2PHANDSHAKE", 0, 2**24, "rdma", "", holder.address) == 0
        assert store.register_buffer(array.address, 8) == 0
        with staging(False):
            assert [store.put_from("abcd", array.address, 4), store.get_into("abcd", array.address + 4, 4)] == [0, 4]
        agent = store._client.node._session.process
        agent.kill()
        agent.wait()
        assert store.is_exist("abcd") == 1
        with staging(False):
            assert store.get_into("abcd", array.address + 4, 4) == 4
        assert (array.read(), store.unregister_buffer(array.address)) == (b"abcdabcd", 0)
        with staging(True):
            assert store.put_from("again", array.address, 4) == 0
