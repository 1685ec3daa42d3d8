"""Calls that end early. The other side is stopped meanwhile, so a call that waited for it would never return."""

import contextlib
import fcntl
import gc
import os
import random
import signal
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import farlane
from farlane._agent.connection import Connection
from farlane._agent.launch import start_agent
from support import MIB, descriptor_count, raises, state_of, stopped, wait_until

VALUE = b"v" * MIB


@contextlib.contextmanager
def later(seconds, action):
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(autouse=True)
def handles_ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def ended_by(how):
    """Gives the options for a call that must end early."""
    if how == "timeout":
        with raises("TIMEOUT"):
            yield {"timeout": 0.1}
    else:
        with pytest.raises(KeyboardInterrupt), later(0.1, press_ctrl_c):
            yield {}


@pytest.fixture
def no_grace(monkeypatch):
    """A call then does not wait beyond its timeout for the error of an agent that is stopped."""
    monkeypatch.setattr("farlane._agent.connection._REPLY_GRACE_SECONDS", 0)


@pytest.fixture(scope="module")
def node(holder):
    """Over tcp a get needs the holder, whose reply then comes late."""
    with farlane.connect(metadata=holder.metadata, transports=["tcp"]) as connected:
        yield connected


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "copied"])
@pytest.mark.parametrize("who", ["agent", "holder"])
@pytest.mark.parametrize("how", ["timeout", "Ctrl-C"])
def test_memory_is_left_alone_afterwards(request, node, holder, cache, how, who, is_shared):
    if who == "agent":
        request.getfixturevalue("no_grace")
    room, source = (node.allocate(MIB) if is_shared else bytearray(MIB) for _ in range(2))
    source[:] = VALUE
    cache.put("there", source)
    with stopped(node.agent_pid if who == "agent" else holder.pid):
        with ended_by(how) as options:
            cache.get_many({"there": room}, **options)
        with ended_by(how) as options:
            cache.put("late", source, **options)
        room[:] = source[:] = b"m" * MIB
    assert wait_until(lambda: cache.get("there")) == VALUE
    assert cache.put("next", VALUE)
    assert cache.get("late") in (None, VALUE)
    assert room[:] == b"m" * MIB


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.usefixtures("cache")
def test_a_put_that_was_given_up_never_stores_later_bytes(node, host_agent, holder, transport):
    with farlane.connect(agent=host_agent.socket) as joined:
        putter = joined if transport == "shm" else node
        cache, source = putter.cache(), putter.allocate(MIB)
        source[:] = VALUE
        cache.put("first", source)
        with stopped(holder.pid):
            with raises("TIMEOUT"):
                cache.put("late", source, timeout=0.1)
            source[:] = bytes(MIB)
        assert cache.put("next", source)
        assert cache.get("late") in (None, VALUE)


@pytest.mark.parametrize("how", ["timeout", "Ctrl-C"])
@pytest.mark.usefixtures("no_grace")
def test_other_calls_end_too(host_agent, how):
    with farlane.connect(agent=host_agent.socket) as node, node.cache() as cache:
        with stopped(host_agent.pid):
            for call in (
                lambda **options: node.allocate(1, **options),
                lambda **options: cache.has(["k" * 100] * 10_000, **options),
                lambda **options: farlane.connect(agent=host_agent.socket, **options),
            ):
                with ended_by(how) as options:
                    call(**options)
        assert cache.put(how, node.allocate(1))


@contextlib.contextmanager
def agent_stops_in_the_call(agent_pid, holder, then):
    """The holder is stopped first, so that the agent has begun the call and cannot finish it."""
    receive = Connection.receive

    def stop_and_receive(connection, deadline):
        wait_until(lambda: fcntl.ioctl(connection.socket, termios.TIOCOUTQ, bytes(4)) == bytes(4))
        os.kill(agent_pid, signal.SIGSTOP)
        wait_until(lambda: state_of(agent_pid) == "T")
        stack.enter_context(later(0.1, then))
        return receive(connection, deadline)

    with stopped(holder.pid), contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "receive", stop_and_receive)
        yield


def test_a_second_ctrl_c_waits_for_the_hosts_agent_to_let_go(host_agent, holder):
    steps = []

    def press_twice():
        for _ in range(2):
            press_ctrl_c()
            time.sleep(0.2)
        steps.append("the agent goes on")
        os.kill(host_agent.pid, signal.SIGCONT)

    with farlane.connect(agent=host_agent.socket) as node, node.cache() as cache:
        source = node.allocate(MIB)
        cache.put("before", source)
        with agent_stops_in_the_call(host_agent.pid, holder, press_twice):
            with pytest.raises(KeyboardInterrupt):
                cache.put("twice", source)
            steps.append("the call ends")
        assert steps == ["the agent goes on", "the call ends"]
        assert cache.put("after", source)


def test_an_own_agent_that_does_not_let_go_is_killed(holder, monkeypatch):
    monkeypatch.setattr("farlane._agent.session._LET_GO_SECONDS", 0.2)
    with farlane.connect(metadata=holder.metadata) as node, node.cache() as cache:
        source = node.allocate(MIB)
        cache.put("before", source)
        with agent_stops_in_the_call(node.agent_pid, holder, press_ctrl_c), pytest.raises(KeyboardInterrupt):
            cache.put("stuck", source)
        assert state_of(node.agent_pid) is None
        with raises("PEER_UNREACHABLE", "stood still"):
            cache.has(["stuck"])


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "copied"])
# An interruption between a socket's making and its first use leaves it to the collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_at_any_moment(node, cache, is_shared):
    chance = random.Random(1)
    room = numpy.frombuffer(node.allocate(8 * MIB) if is_shared else bytearray(8 * MIB), numpy.uint8)
    items = {str(index): page for index, page in enumerate(room.reshape(64, -1))}
    room[:] = 7
    cache.put_many(items)
    for _ in range(30):
        # Python drops an interruption that comes in a finalizer, such as that of the last turn's slots.
        gc.collect()
        with pytest.raises(KeyboardInterrupt), later(0.002 + chance.random() / 50, press_ctrl_c):
            while True:
                cache.get_many(items)
        room[:] = 0
        assert cache.has(["0"]) == [True]
        assert not room.any()
    assert cache.get_many(items) == [MIB // 8] * 64
    assert (room == 7).all()


@pytest.mark.parametrize("how", ["timeout", "Ctrl-C"])
@pytest.mark.usefixtures("no_grace")
def test_a_start_that_is_given_up_leaves_nothing(monkeypatch, how):
    monkeypatch.setenv("FARLANE_COMMAND", "sh -c 'exec sleep 60'")
    before = descriptor_count()
    started = start_agent()
    monkeypatch.setattr("farlane._agent.session.start_agent", lambda: started)
    with ended_by(how) as options:
        farlane.connect(**options)
    assert state_of(started[0].pid) is None
    assert descriptor_count() <= before


@pytest.mark.usefixtures("no_grace")
def test_close_keeps_its_timeout_with_a_stopped_agent(monkeypatch):
    monkeypatch.setattr("farlane._agent.session._CLOSE_SECONDS", 1000)
    node = farlane.connect()
    with stopped(node.agent_pid):
        node.close(timeout=0.1)
        assert state_of(node.agent_pid) is None


def test_a_waiting_call_holds_up_no_other_thread(node, holder, cache):
    with ThreadPoolExecutor() as pool:
        with stopped(holder.pid):
            waiting = pool.submit(cache.put, "key", VALUE)
            wait_until(waiting.running)
            assert len(node.allocate(1)) == 1
            assert not waiting.done()
        assert waiting.result()
