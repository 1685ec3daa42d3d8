import ctypes
import gc
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from mooncake.store import MooncakeDistributedStore, MooncakeHostMemAllocator, ReplicateConfig

from farlane.mooncake.settings import engine_options, parse_size, split_host
from support import MIB, Server, run_python, state_of


def settings(holder, **others):
    return {"local_hostname": "localhost", "global_segment_size": 0, "master_server_addr": holder.address, **others}


def test_sizes_and_hosts():
    assert [parse_size("", size) for size in (7, "7", "16MB", " 1.5 kb", "2G")] == [7, 7, 2**24, 1536, 2**31]
    hosts = [split_host("", host) for host in ("a", "a:80", "::1", "[::1]:80")]
    assert hosts == [("a", None), ("a", 80), ("[::1]", None), ("[::1]", 80)]


def test_devices_count_only_for_rdma():
    assert engine_options("a", 1, "rdma", "mlx5_0, mlx5_1") == {"listen": "a:1", "devices": ["mlx5_0", "mlx5_1"]}
    assert engine_options("a", 1, "tcp", "mlx5_0") == {"listen": "a:1", "transports": ["shm", "tcp"]}


@pytest.mark.parametrize(("variable", "transports"), [("", ("shm", "tcp")), ("tcp", ("tcp",))])
def test_tcp_leaves_shared_memory_unless_the_environment_says_so(new_store, holder, monkeypatch, variable, transports):
    monkeypatch.setenv("FARLANE_TRANSPORT", variable)
    store = new_store()
    assert store.setup(**settings(holder, protocol="tcp", metadata_server="http://ignored.invalid")) == 0
    assert store._client.node.transports == transports
    assert [store.put(variable + "a", b"x"), store.get(variable + "a")] == [0, b"x"]


@pytest.mark.parametrize(
    ("wrong", "code", "words"),
    [
        ({"global_segment_size": "50%"}, -600, "global_segment_size must be a size"),
        ({"local_hostname": None}, -600, "local_hostname must be a host"),
        ({"master_server_addr": "a:99999"}, -600, "master_server_addr must be a host"),
        ({"protocol": "nvlink"}, -1012, "no protocol 'nvlink'"),
        ({"enable_ssd_offload": "true"}, -1012, "enable_ssd_offload"),
        ({"local_hostname": "0.0.0.0"}, -600, "FARLANE_SECRET"),
    ],
)
def test_a_setup_that_fails_says_why(new_store, holder, caplog, wrong, code, words):
    store = new_store()
    assert store.setup(settings(holder, **wrong)) == code
    [line] = caplog.messages
    assert words in line
    assert [store.health_check(), store.put("a", b"x"), store.get("a"), store.close()] == [1, -600, b"", 0]


def test_an_unknown_argument_is_a_type_error_that_names_it(new_store):
    with pytest.raises(TypeError, match="enable_magic"):
        new_store().setup("localhost", "", 0, 0, enable_magic=True)


def test_a_master_that_is_not_there(new_store, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert new_store().setup("localhost", "", 0, 0, "tcp", "", address) == -900
    assert address in caplog.text and "farlane cache serve" in caplog.text


def test_ranks_that_are_given_one_port_and_tenants_that_share_no_keys(new_store, holder):
    first, second = new_store(), new_store()
    assert first.setup(settings(holder)) == 0
    assert (
        second.setup(settings(holder, local_hostname=first.get_hostname(), tenant_id="b", global_segment_size="4M"))
        == 0
    )
    ports = {int(store.get_hostname().removeprefix("localhost:")) for store in (first, second)}
    assert len(ports) == 2 and ports <= set(range(12300, 14301))
    assert [first.put("whose", b"a's"), second.put("whose", b"b's")] == [0, 0]
    assert [first.get("whose"), second.get("whose")] == [b"a's", b"b's"]


def test_a_store_that_is_dropped_hands_on_what_it_holds(store, holder):
    lender = MooncakeDistributedStore()
    assert lender.setup(settings(holder, global_segment_size="256 MB")) == 0
    keys = [str(index) for index in range(64)]
    assert lender.put_batch(keys, [key.encode() for key in keys]) == 0
    agent_pid = lender._client.node.agent_pid
    del lender
    gc.collect()
    assert state_of(agent_pid) is None
    assert store.get_batch(keys) == [key.encode() for key in keys]


def test_two_replicas_outlive_a_holder_and_a_dead_master_shows(new_store):
    store = new_store()
    config = ReplicateConfig()
    config.replica_num = 2
    keys = [str(index) for index in range(64)]
    with Server.holder(4 * MIB) as master, Server.holder(4 * MIB, "--metadata", master.metadata) as other:
        assert [store.setup(settings(master)), store.health_check()] == [0, 0]
        assert store.put_batch(keys, [b"x"] * 64, config) == 0
        other.kill()
        other.wait()
        assert store.get_batch(keys) == [b"x"] * 64
    assert store.health_check() == 2


def test_an_agent_of_its_own_that_dies_is_started_again(new_store, holder, caplog):
    store = new_store()
    assert [store.setup(settings(holder)), store.put("kept", b"x")] == [0, 0]
    hostname = store.get_hostname()
    for call, expected in [(lambda: store.batch_is_exist(["kept", "b"]), [1, 0]), (lambda: store.remove("kept"), 0)]:
        agent = store._client.node._session.process
        agent.kill()
        agent.wait()
        assert call() == expected
    assert ["goes on with a new one" in line for line in caplog.messages] == [True, True]
    assert store.get_hostname() == hostname
    agent_pid = store._client.node.agent_pid
    assert [store.close(), state_of(agent_pid), store.is_exist("kept")] == [0, None, -600]


@pytest.mark.parametrize(("is_dummy", "ending"), [(True, signal.SIGKILL), (False, signal.SIGTERM)])
def test_it_joins_the_hosts_agent_again(new_store, holder, socket_path, monkeypatch, caplog, is_dummy, ending):
    store, allocator, heap = new_store(), MooncakeHostMemAllocator(), ctypes.create_string_buffer(16)
    pointers = [allocator.alloc(16), ctypes.addressof(heap)]
    key, words = ending.name, ("agent", "--socket", socket_path, "--metadata", holder.metadata)
    monkeypatch.setenv("FARLANE_AGENT", socket_path)
    with Server(*words) as agent:
        tenant = settings(holder, tenant_id="lent", global_segment_size=MIB)
        assert (store.setup_dummy(MIB, MIB, socket_path) if is_dummy else store.setup(tenant)) == 0
        assert [store.register_buffer(pointer, 16) for pointer in pointers] == [0, 0]
        assert [store.put(key, b"before"), store.batch_get_into([key] * 2, pointers, [16] * 2)] == [0, [6, 6]]
        agent.send_signal(ending)
        agent.wait()
    monkeypatch.delenv("FARLANE_AGENT")
    assert [store.is_exist(key), store.remove(key), store.health_check()] == [-900, -900, 2]
    assert "the agent has ended, and cannot join" in caplog.text
    with Server(*words) as agent, ThreadPoolExecutor(4) as threads:
        keys = [f"{key} {index}" for index in range(4)]
        assert list(threads.map(store.put, keys, [b"after!"] * 4)) == [0] * 4
        assert store.batch_get_into(keys[:2], pointers, [16] * 2) == [6, 6]
        assert [ctypes.string_at(pointer, 6) for pointer in pointers] == [b"after!"] * 2
        assert [store.unregister_buffer(pointer) for pointer in pointers] == [0, 0]
        assert [store.get_hostname(), caplog.text.count("goes on with a new one")] == [agent.address, 1]


def test_setup_dummy_joins_the_hosts_agent(new_store, store, host_agent, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    dummy = new_store()
    assert dummy.setup_dummy(MIB, MIB, "127.0.0.1:50052") == -900
    assert "farlane agent" in caplog.text
    assert [dummy.setup_dummy(MIB, MIB, host_agent.socket), dummy.put("a", b"x"), store.get("a")] == [0, 0, b"x"]
    monkeypatch.setenv("FARLANE_AGENT", host_agent.socket)
    assert [dummy.setup_dummy(MIB, MIB, "127.0.0.1:50052"), dummy.get("a")] == [0, b"x"]
    assert dummy.get_hostname() == host_agent.address


def test_the_folder_is_enough_for_a_child_and_hides_only_what_it_replaces(store, holder, stand_in_folder, tmp_path):
    installed = tmp_path / "mooncake"
    installed.mkdir()
    for name in ("__init__", "store", "ep"):
        (installed / f"{name}.py").write_text("WHOSE = 'theirs'")
    source = """
        import sys, mooncake.ep, mooncake.store
        store = mooncake.store.MooncakeDistributedStore()
        print(store.setup("localhost", "", 0, 1, "tcp", "", sys.argv[1]), store.put("a", b"x"), mooncake.ep.WHOSE)
    """
    env = {"PYTHONPATH": f"{stand_in_folder}:{tmp_path}"}
    assert run_python(source, holder.address, env=env, cwd="/") == "0 0 theirs\n"
    assert store.get("a") == b"x"
