"""The calls of `mooncake.engine.TransferEngine`, and what they give for bad input."""

import itertools
import mmap
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from ends import End, OtherEnd
from farlane.mooncake.allocators import MooncakeHostMemAllocator
from farlane.mooncake.engine import TransferEngine, TransferOpcode
from support import MIB, run_python, stopped, wait_until

KINDS = ["heap", "managed"]
on_one_transport = pytest.mark.parametrize("target", ["shm"], indirect=True)
random_bytes = random.Random(1).randbytes


@pytest.fixture(scope="module")
def ours():
    return End()


@pytest.fixture(scope="module", params=["shm", "tcp"])
def target(request):
    with OtherEnd(transport=request.param) as end:
        yield end


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize(("here", "there"), list(itertools.product(KINDS, KINDS)))
@pytest.mark.parametrize(
    "lengths",
    [[1], [4096] * 128, [0, 7, 5 * MIB + 3, 0, 70_000, MIB], [2] * 70_000],
    ids=["a byte", "pages", "larger than a slot", "more than a request holds"],
)
def test_pieces_reach_their_places_and_come_back(ours, target, here, there, lengths):
    # A byte that must stay zero follows each piece, and at the target they lie in the opposite order.
    starts = [0, *itertools.accumulate(length + 1 for length in lengths)]
    size = starts.pop()
    places = [size - start - length - 1 for start, length in zip(starts, lengths, strict=True)]
    content, sent, returned = random_bytes(size), bytearray(size), bytearray(size)
    for start, place, length in zip(starts, places, lengths, strict=True):
        sent[place : place + length] = returned[start : start + length] = content[start : start + length]
    local, remote = ours.allocate(here, size, content), target.allocate(there, size)
    batch = (target.name, [local + start for start in starts], [remote + place for place in places], lengths)

    assert ours.batch_transfer_sync_write(*batch) == 0
    assert target.read(remote, size) == sent
    ours.write(local, bytes(size))
    assert ours.batch_transfer_sync_read(*batch) == 0
    assert ours.read(local, size) == returned


@pytest.mark.parametrize("local_kinds", [KINDS, ["managed", "managed"]])
def test_one_batch_mixes_kinds_of_memory(ours, target, local_kinds):
    contents = [random_bytes(1000) for _ in range(6)]
    local = [ours.allocate(local_kinds[index // 3], 1000, content) for index, content in enumerate(contents)]
    remote = [target.allocate(KINDS[index % 2], 1000) for index in range(6)]
    assert ours.batch_transfer_sync_write(target.name, numpy.array(local), tuple(remote), [1000] * 6) == 0
    assert [target.read(address, 1000) for address in remote] == contents
    assert ours.batch_transfer_sync_read(target.name, local, remote[::-1], [1000] * 6) == 0
    assert [ours.read(address, 1000) for address in local] == contents[::-1]


@pytest.mark.parametrize(("here", "there"), [("heap", "heap"), ("heap", "managed"), ("managed", "managed")])
@pytest.mark.parametrize("good_bytes", [100, 6 * MIB])
def test_a_batch_with_one_bad_address_touches_nothing(ours, target, here, there, good_bytes, caplog):
    content = random_bytes(good_bytes)
    local, remote = ours.allocate(here, good_bytes, content), target.allocate(there, good_bytes)
    # Only the middle of this one stays registered.
    part, stale = target.allocate(there, 300), target.allocate(there, 100)
    assert (target.unregister_memory(part), target.register_memory(part + 100, 100)) == (0, 0)
    assert ours.transfer_sync_write(target.name, local, stale, 0) == 0
    assert ours.transfer_sync_read(target.name, ours.allocate(here, 100), stale, 100) == 0
    assert target.unregister_memory(stale) == 0

    for bad in (part + 99, part + 101, stale, target.allocate_unregistered(100), 0, 2**64 - 50):
        batch = (target.name, [local, local], [remote, bad], [good_bytes, 100])
        caplog.clear()
        assert ours.batch_transfer_sync_write(*batch) == ours.batch_transfer_sync_read(*batch) == -1
        assert ours.batch_transfer_async_write(*batch) == 0
        assert caplog.text.count("do not lie within one registered buffer") == 3
    assert ours.read(local, good_bytes) == content
    assert not any(target.read(remote, good_bytes).strip(b"\0") + target.read(part, 300) + target.read(stale, 100))
    assert ours.transfer_sync_write(target.name, local, part + 100, 100) == 0
    assert target.read(part, 300) == bytes(100) + content[:100] + bytes(100)


def test_threads_transfer_at_the_same_time(ours, target):
    def work(number):
        size = (1000, 200_000, 3 * MIB)[number % 3]
        local, remote = pairs[number]
        for turn in range(5):
            content = bytes([16 * turn + number + 1]) * size
            ours.write(local, content)
            assert ours.transfer_sync_write(target.name, local, remote, size) == 0
            ours.write(local, bytes(size))
            assert ours.transfer_sync_read(target.name, local, remote, size) == 0
            assert ours.read(local, size) == content

    pairs = [(ours.allocate(KINDS[n % 2], 3 * MIB), target.allocate(KINDS[n // 12], 3 * MIB)) for n in range(16)]
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))


def test_batches_run_in_the_background(ours, target, caplog):
    content = random_bytes(2 * MIB)
    local, remote = ours.allocate("heap", 2 * MIB, content), target.allocate("heap", 2 * MIB)
    ids = [ours.batch_transfer_async_write(target.name, [local + at], [remote + at], [MIB]) for at in (0, MIB)]
    assert ours.get_batch_transfer_status(ids) == 0
    assert target.read(remote, 2 * MIB) == content
    assert (
        ours.get_batch_transfer_status([ours.batch_transfer_async_read(target.name, [local], [remote + 9], [9])]) == 0
    )
    assert ours.read(local, 9) == content[9:18]

    submitted = ours.transfer_submit_write(target.name, local + MIB, remote, 5)
    assert wait_until(lambda: ours.transfer_check_status(submitted)) == 1
    assert target.read(remote, 5) == content[MIB : MIB + 5]
    assert ours.transfer_check_status(submitted) == ours.get_batch_transfer_status([0]) == -1
    assert "there is no batch 0" in caplog.text


def test_registering_gives_mooncakes_codes(ours):
    address = ours.allocate_unregistered(3000)
    assert ours.batch_register_memory([address, address + 1000], [1000, 1000]) == 0
    assert ours.register_memory(address + 999, 1) == -7
    assert ours.batch_register_memory([address + 2000, address + 2499], [500, 100]) == -7
    assert ours.register_memory(address + 2000, 0) == ours.batch_register_memory([address + 2000], []) == -1
    assert ours.register_memory(4096, 100) == ours.register_memory(-1, 100) == -1
    assert ours.unregister_memory(address + 2000) == ours.unregister_memory(address + 1) == -3
    assert ours.batch_unregister_memory([address, address + 1, address + 1000]) == -3
    assert ours.register_memory(buffer_addr=address, capacity=3000, location="cpu:0") == 0


def test_unregistering_keeps_to_its_timeout_behind_a_registration(ours):
    old, new = ours.allocate("heap", 1), ours.allocate_unregistered(1)
    with ThreadPoolExecutor(1) as threads, stopped(ours.describe()[1]):
        registering = threads.submit(ours.register_memory, new, 1)
        wait_until(lambda: new in ours.engine._registered)
        ours.set_timeout(0.05)
        code = ours.unregister_memory(old)
        ours.set_timeout(30)
    assert (code, registering.result(), ours.batch_unregister_memory([old, new])) == (-1, 0, 0)


@on_one_transport
def test_bad_arguments_are_return_values(ours, target, caplog):
    local, remote = ours.allocate("heap", 10), target.allocate("heap", 10)
    for code, cause in [
        (lambda: ours.batch_transfer_sync_write(target.name, [local], [], [1]), "1 buffers, 0 addresses"),
        (lambda: ours.transfer_sync_read(target.name, 4096, remote, 10), "at 0x1000"),
        (lambda: ours.transfer_sync_write(target.name, local, remote, -1), "lengths must be whole numbers"),
        (lambda: ours.transfer_sync_write("", local, remote, 1), "must be a host"),
        (lambda: ours.transfer_sync(target.name, local, remote, 1, 2), "must be Read or Write"),
        (lambda: ours.transfer_sync(target.name, local, remote, 1, TransferOpcode.Read, "x"), "notification"),
        (lambda: ours.write_bytes_to_buffer(local, b"ab", 3), "3 bytes of 2"),
        (lambda: ours.free_managed_buffer(local, 10), "no managed buffer"),
        (lambda: ours.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""), "initialized already"),
        (lambda: TransferEngine().register_memory(local, 10), "not been initialized"),
        (lambda: TransferEngine().initialize("127.0.0.1", "P2PHANDSHAKE", "nvlink", ""), "no protocol 'nvlink'"),
    ]:
        caplog.clear()
        assert code() == -1
        assert cause in caplog.text
    assert ours.batch_transfer_sync_write(target.name, [], [], []) == 0


def test_an_engine_reaches_its_own_memory_of_any_kind(tmp_path, caplog):
    end = End()
    name, _ = end.describe()
    assert end.get_first_buffer_address(name) == 0
    first = end.allocate_managed_buffer(100)
    pool = MooncakeHostMemAllocator().alloc(100)
    (tmp_path / "file").write_bytes(b"read-only")
    with open(tmp_path / "file", "rb") as file:
        constant = numpy.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), "u1")
    assert end.batch_register_memory([pool, constant.ctypes.data], [100, 9]) == 0
    assert end.get_first_buffer_address(name) == first

    assert end.transfer_sync_read(name, first, constant.ctypes.data, 9) == 0
    assert end.write_bytes_to_buffer(first + 4, b"+ignored", 1) == 0
    assert end.transfer_sync_write(name, first, pool, 9) == 0
    assert end.read_bytes_from_buffer(pool, 9) == b"read+only"
    assert end.transfer_sync_write(name, first, constant.ctypes.data, 9) == -1
    assert "read-only" in caplog.text
    assert end.free_managed_buffer(first, 100) == 0
    assert end.get_first_buffer_address(name) == pool


def test_a_probe_tells_an_engine_from_anything_else(ours, target, holder, caplog):
    assert ours.send_probe(target.name) == 0
    assert ours.send_probe(f"127.0.0.1:{free_port()}") == -102
    assert ours.send_probe(holder.address) == -1
    assert "runs no TransferEngine" in caplog.text


def test_each_engine_has_a_port_and_an_agent_that_ends_in_order_with_it():
    port = free_port()
    first, second = End(f"127.0.0.1:{port}"), End(f"127.0.0.1:{port}", "rdma")
    assert first.get_rpc_port() == port
    assert 15000 <= second.get_rpc_port() <= 17000
    name, _ = second.describe()
    assert first.send_probe(name) == 0
    agent = second.engine._transfers._session.process
    del second
    assert agent.returncode == 0
    assert first.send_probe(name) != 0


def test_with_a_metadata_service_the_name_is_the_address(ours):
    with socket.create_server(("127.0.0.1", 0)) as service:
        name, url = f"127.0.0.1:{free_port()}", f"127.0.0.1:{service.getsockname()[1]}"
        engine = TransferEngine()
        assert engine.initialize(name, url, "tcp", "") == 0
        assert ours.send_probe(name) == 0
        assert TransferEngine().initialize_ext(name, url, "tcp", "", "etcd") == -1
        service.setblocking(False)
        with pytest.raises(BlockingIOError):
            service.accept()


def test_programs_import_it_under_mooncakes_name_and_end_quietly():
    folder = subprocess.check_output([sys.executable, "-m", "farlane.mooncake"], text=True).strip()
    source = """
        import os
        from mooncake.engine import TransferEngine
        engine = TransferEngine()
        print(engine.initialize("localhost", "P2PHANDSHAKE", "rdma", ""), engine.get_engine() is not None, flush=True)
        if os.fork() == 0:
            raise SystemExit
        os.wait()
        print(engine.send_probe(f"localhost:{engine.get_rpc_port()}"))
    """
    env = {"PYTHONPATH": folder, "PYTHONWARNINGS": "ignore:This process"}
    assert run_python(source, env=env).split() == ["0", "True", "0"]


@on_one_transport
def test_batches_can_be_submitted_after_the_main_thread_has_ended(target):
    remote = target.allocate("heap", 12)
    source = """
        import atexit, ctypes, sys, threading
        content = ctypes.create_string_buffer(b"waitleftexit")

        def submit(at):
            return engine.transfer_submit_write(sys.argv[1], ctypes.addressof(content) + at, int(sys.argv[2]) + at, 4)

        def work():
            global engine
            threading.main_thread().join()
            from farlane.mooncake.engine import TransferEngine
            engine = TransferEngine()
            engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
            atexit.register(lambda: print(engine.get_batch_transfer_status([submit(8)])))
            print(engine.get_batch_transfer_status([submit(0)]))
            submit(4)

        threading.Thread(target=work).start()
    """
    assert run_python(source, target.name, remote).split() == ["0", "0"]
    assert target.read(remote, 12) == b"waitleftexit"


@on_one_transport
def test_an_engine_does_not_depend_on_the_hosts_agent(target, socket_path, monkeypatch):
    monkeypatch.setenv("FARLANE_AGENT", socket_path)
    end = End()
    local, remote = end.allocate("heap", 4, b"kept"), target.allocate("heap", 4)
    assert [end.transfer_sync_write(target.name, local, remote, 4), target.read(remote, 4)] == [0, b"kept"]
