"""The lives of clients and agents."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import farlane
from farlane._agent import launch
from support import (
    LIMIT_SECONDS,
    MIB,
    UNMAPS_SOON,
    Server,
    descriptor_count,
    raises,
    run_python,
    shared_files,
    start_python,
    state_of,
    stopped,
    wait_until,
)

CLIENT = """
    import sys, farlane
    node = farlane.connect()
    cache = node.cache(sys.argv[1], lend_bytes=int(sys.argv[2]))
    pool = node.allocate(2**20)
    cache.put_many({"shared": pool, "copied": b"value"})
    print(node.agent_pid, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def holder():
    with Server.holder(256 * MIB, env=UNMAPS_SOON) as server:
        yield server


def end(client, how):
    if how == "killed":
        client.kill()
    client.stdin.close()
    assert client.wait() == (-signal.SIGKILL if how == "killed" else 0)


@pytest.mark.parametrize("how", ["killed", "exits"])
def test_an_own_agent_ends_with_its_client(how):
    with start_python(CLIENT, "kv", 16 * MIB) as client:
        agent_pid = int(client.read_line())
        end(client, how)
    # The agent of a killed client is left for the host's first process to reap.
    wait_until(lambda: state_of(agent_pid) in ((None, "Z") if how == "killed" else (None,)))


@pytest.mark.parametrize("how", ["killed", "exits"])
def test_a_client_leaves_nothing_in_the_hosts_agent(host_agent, holder, how):
    with farlane.connect(agent=host_agent.socket) as node, node.cache() as cache:
        # The agent's links to the holder are made once, and stay.
        cache.clear()
        cache.put(how, b"1")

        def held():
            gauges = ("farlane_regions", "farlane_registered", "farlane_grants", "farlane_cache_holders")
            return [line for line in node.metrics().splitlines() if line.startswith(gauges)]

        before, descriptors_before = held(), descriptor_count(host_agent.pid)
        with start_python(CLIENT, "kv", 0, env={"FARLANE_AGENT": host_agent.socket}) as client:
            assert client.read_line() == "None"
            its_files = shared_files(client.pid)
            assert len(its_files) == 2 and its_files <= shared_files(host_agent.pid)
            assert held() != before
            end(client, how)
        wait_until(lambda: not its_files & shared_files(host_agent.pid))
        wait_until(lambda: held() == before and descriptor_count(host_agent.pid) <= descriptors_before)
        wait_until(lambda: not its_files & shared_files(holder.pid))


def test_what_the_hosts_agent_lends_outlives_its_clients(host_agent):
    with start_python(CLIENT, "lent", 16 * MIB, env={"FARLANE_AGENT": host_agent.socket}) as client:
        client.read_line()
    with farlane.connect(agent=host_agent.socket) as node:
        cache = node.cache("lent", lend_bytes=32 * MIB)
        assert (cache.lend_bytes, cache.get("copied")) == (16 * MIB, b"value")


def test_an_own_agent_hands_its_values_on(holder, cache):
    keys = [str(index) for index in range(64)]
    with farlane.connect(metadata=holder.metadata) as node:
        lending = node.cache(lend_bytes=256 * MIB)
        lending.put_many((key, key.encode()) for key in keys)
        assert all(each["keys"] for each in lending.stats()["holders"])
    assert state_of(node.agent_pid) is None
    wait_until(lambda: cache.get_bytes(keys) == [key.encode() for key in keys])
    with raises("CLOSED"):
        lending.has(keys)


def test_the_hosts_agent_refuses_another_cluster(host_agent, holder):
    farlane.connect(agent=host_agent.socket, metadata=holder.metadata).close()
    with raises("INVALID_ARGUMENT", "metadata service"):
        farlane.connect(agent=host_agent.socket, metadata="embedded")
    with raises("INVALID_ARGUMENT", "not named"):
        farlane.connect(agent=host_agent.socket, name="other")


def test_a_killed_agent_fails_calls_at_once(holder):
    with farlane.connect(metadata=holder.metadata) as node, node.cache() as cache, ThreadPoolExecutor() as pool:
        values = [node.allocate(MIB), b"copied"]
        with stopped(holder.pid):
            calls = [pool.submit(cache.put, "key", value) for value in values]
            wait_until(lambda: all(call.running() for call in calls))
            os.kill(node.agent_pid, signal.SIGKILL)
            for call in (*(call.result for call in calls), node.members, lambda: node.allocate(1)):
                with raises("PEER_UNREACHABLE", "the agent has ended"):
                    call()
    assert state_of(node.agent_pid) is None


def test_closing_is_quiet_once_the_agent_has_ended():
    with Server.agent() as agent:
        with farlane.connect(agent=agent.socket) as node, node.cache():
            agent.kill()
            agent.wait()
        assert os.path.exists(agent.socket)
        with raises("PEER_UNREACHABLE", "Run `farlane agent`"):
            farlane.connect(agent=agent.socket)


def test_a_node_closes_under_its_threads(host_agent):
    def work(cache, started):
        with raises("CLOSED"):
            while True:
                cache.get_many({"key": bytearray(10)})
                node.allocate(1)
                started.append(True)

    for _ in range(10):
        started = []
        with ThreadPoolExecutor() as pool, farlane.connect(agent=host_agent.socket) as node:
            calls = [pool.submit(work, node.cache(), started) for _ in range(4)]
            wait_until(started.__len__)
        for call in calls:
            call.result()


def test_a_call_in_flight_finishes_before_its_node_closes(host_agent, cache):
    items = {str(index): bytes(MIB) for index in range(64)}
    with ThreadPoolExecutor() as pool, farlane.connect(agent=host_agent.socket) as node:
        before = shared_files()
        putting = pool.submit(node.cache().put_many, items)
        # It has taken its first slot.
        wait_until(lambda: shared_files() - before)
        node.close(timeout=LIMIT_SECONDS)
    assert putting.result() == cache.has(items) == [True] * 64


def test_no_descriptor_leaks_and_nothing_warns(host_agent):
    source = """
        import os, sys, farlane
        def use(agent):
            with farlane.connect(agent=agent) as node:
                cache = node.cache("leaks", lend_bytes=2**24)
                cache.put_many({"shared": node.allocate(10), "copied": b"1"})
                try:
                    cache.get_many({"shared": bytearray(1)})
                except farlane.BatchError:
                    pass
            try:
                farlane.connect(agent=agent or "/nowhere", name="other")
            except farlane.FarlaneError:
                pass
        before = os.listdir("/proc/self/fd")
        use(""), use(sys.argv[1])
        print(os.listdir("/proc/self/fd") == before)
        left_open = farlane.connect().allocate(1)
    """
    assert run_python(source, host_agent.socket) == "True\n"


def test_ctrl_c_at_a_terminal_spares_the_agent():
    source = """
        import os, signal, time, farlane
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cache = farlane.connect().cache(lend_bytes=2**24)
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(30)
        except KeyboardInterrupt:
            print(cache.put("key", b"1"))
    """
    assert run_python(source, start_new_session=True) == "True\n"


def test_with_no_command_the_error_says_how_to_get_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with raises("UNSUPPORTED", "platform wheel"):
        farlane.connect()
    (tmp_path / "farlane").touch(0o755)
    assert launch.find_command() == [str(tmp_path / "farlane")]


def test_a_package_that_pip_took_from_a_clone_uses_its_build(monkeypatch, tmp_path):
    main, note = tmp_path / "a clone/dist/cli/main.js", tmp_path / "site/farlane-1.dist-info/direct_url.json"
    for file in (main, note, tmp_path / "node"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o755)
    note.write_text(json.dumps({"dir_info": {}, "url": (tmp_path / "a clone/python").as_uri()}))
    monkeypatch.setattr(launch, "_PACKAGE", tmp_path / "site/farlane")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launch.find_command() == [str(tmp_path / "node"), str(main)]
    main.unlink()
    with raises("UNSUPPORTED", "platform wheel"):
        launch.find_command()


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("/nowhere/farlane", "UNSUPPORTED", "cannot run /nowhere/farlane"),
        ("sh -c 'exit 3'", "PEER_UNREACHABLE", "the agent has ended"),
        ("'farlane", "INVALID_ARGUMENT", "FARLANE_COMMAND"),
    ],
)
def test_a_command_that_does_not_work(monkeypatch, command, code, words):
    monkeypatch.setenv("FARLANE_COMMAND", command)
    with raises(code, words):
        farlane.connect()


def test_a_lack_of_descriptors_is_named(host_agent):
    source = """
        import resource, sys, farlane
        node = farlane.connect(agent=sys.argv[1])
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        join = lambda: farlane.connect(agent=sys.argv[1])
        for call in (lambda: node.allocate(1), node.metrics, farlane.connect, join):
            try:
                call()
            except farlane.FarlaneError as error:
                print(error.code, error.message.rpartition(": ")[2])
    """
    assert run_python(source, host_agent.socket) == "SYSTEM_ERROR Too many open files\n" * 4


def test_another_version_is_refused(host_agent, monkeypatch):
    monkeypatch.setattr("farlane._agent.session._PROTOCOL_VERSION", 99)
    with raises("UNSUPPORTED", "Install the same release"):
        farlane.connect(agent=host_agent.socket)


@pytest.mark.parametrize(
    "reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\1\0\0\0\2\0\0\0\0\0\0\0{]"], ids=["HTTP", "JSON"]
)
def test_a_socket_of_another_program_is_refused(socket_path, reply):
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(socket_path)
        listener.listen()
        connecting = pool.submit(farlane.connect, agent=socket_path, timeout=5)
        with listener.accept()[0] as stream, raises("PROTOCOL_ERROR"):
            stream.sendall(reply)
            connecting.result()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
class TestAnotherUser:
    def test_is_refused_by_the_agent(self):
        source = """
            import os, socket, sys, farlane
            from farlane._agent.connection import encode_frame
            os.setuid(65534)
            with socket.socket(socket.AF_UNIX) as stream:
                stream.connect(sys.argv[1])
                try:
                    stream.sendall(encode_frame(1, {"op": "hello", "version": 1}))
                    print(stream.recv(100))
                except ConnectionError:
                    print(b"")
        """
        with Server.agent() as agent:
            # Otherwise the file's mode would keep it out already.
            os.chmod(os.path.dirname(agent.socket), 0o755)
            os.chmod(agent.socket, 0o666)
            assert run_python(source, agent.socket) == "b''\n"

    def test_is_refused_by_the_client_which_sends_it_no_secret(self, socket_path):
        source = """
            import os, socket, sys
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(sys.argv[1])
                os.setuid(65534)
                listener.listen()
                print("listening", flush=True)
                with listener.accept()[0] as stream:
                    print(stream.recv(100))
        """
        with start_python(source, socket_path) as other:
            other.read_line()
            with raises("ACCESS_DENIED", "user 65534"):
                farlane.connect(agent=socket_path, secret="a secret of ours")
            assert other.read_line() == "b''"
