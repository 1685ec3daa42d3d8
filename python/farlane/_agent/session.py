from __future__ import annotations

import atexit
import contextlib
import errno
import os
import socket
import struct
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import NoReturn, TypeVar

from .._errors import FarlaneError
from .connection import AgentLost, Connection, Fields, Reply, encode_frame, timed_out
from .deadline import Deadline
from .launch import start_agent

Result = TypeVar("Result")

_PROTOCOL_VERSION = 1
# An agent of our own that has not let go of the caller's memory by then is stopped, and is killed.
_LET_GO_SECONDS = 5.0
_CLOSE_SECONDS = 5.0
_CLOSE_POLL_SECONDS = 0.005
_MAX_IDLE_CONNECTIONS = 64

_CLOSED = ("CLOSED", "the connection to the agent is closed")

_open_sessions: set[Session] = set()


class Session:
    """This process as a client of one agent, which frees all that it holds for us when our first connection ends."""

    def __init__(self, path: str | None, engine_options: Fields, deadline: Deadline) -> None:
        """Joins the agent at the path, or starts one."""
        self.process: subprocess.Popen[bytes] | None = None
        # It lives as long as the session.
        self.kept: object = None
        self._refusal: tuple[str, str, str | None] | None = None
        self._is_closing = False
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        # What `tell` could not send yet.
        self._untold: deque[bytes] = deque()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._descriptor_lock = threading.RLock()
        self._last_tag = 0
        self._pid = os.getpid()
        self._address: str | bytes
        try:
            if path is None:
                self.process, self._address, stream = start_agent()
                self._first = Connection(stream)
            else:
                self._address = path
                self._first = _join(path, deadline)
        except OSError as error:
            raise FarlaneError("SYSTEM_ERROR", f"cannot reach an agent: {error.strerror}") from error
        self._sockets.add(self._first.socket)
        _open_sessions.add(self)
        try:
            self._first.send({"op": "hello", "version": _PROTOCOL_VERSION, "engine": engine_options}, deadline)
            descriptor = self._first.receive_descriptor(deadline)
            if descriptor is not None:
                self._descriptors = socket.socket(fileno=descriptor)
                self._sockets.add(self._descriptors)
            fields = self._first.receive(deadline).fields
        except BaseException as error:
            lost = self._lost() if isinstance(error, AgentLost) else None
            self._end(0)
            if lost:
                raise lost from None
            raise
        self._first.socket.setblocking(False)
        self._token: str = fields["session"]
        self.engine: Fields = fields["engine"]

    def __reduce__(self) -> NoReturn:
        message = "a node and its caches cannot be pickled or copied"
        raise FarlaneError("UNSUPPORTED", message, "Call farlane.connect() in each process.")

    def check_open(self) -> None:
        self._check_usable()
        if self._is_closing:
            raise FarlaneError(*_CLOSED)

    @property
    def is_lost(self) -> bool:
        """Whether a call has found that the agent has ended."""
        return self._refusal is not None and self._refusal[0] == "PEER_UNREACHABLE"

    def look_for_loss(self) -> None:
        """Finds that out with no call. The agent sends nothing more on our first connection, until it ends."""
        with contextlib.suppress(OSError):
            with contextlib.suppress(ConnectionError):
                if self._refusal or self._first.socket.recv(1, socket.MSG_PEEK):
                    return
            self._lost()

    def run(self, deadline: Deadline, work: Callable[[Connection], Result]) -> Result:
        """Lends `work` a connection. However it ends, the agent no longer touches the caller's memory afterwards."""
        self.check_open()
        return self._lend(deadline, work)

    def ask(self, fields: Fields, deadline: Deadline, binary: bytes = b"", *, is_direct: bool = False) -> Reply:
        def exchange(connection: Connection) -> Reply:
            connection.send(fields, deadline, binary, is_direct=is_direct)
            return connection.receive(deadline)

        return self.run(deadline, exchange)

    def ask_with_descriptor(self, fields: Fields, descriptor: int, deadline: Deadline) -> Reply:
        # It takes a connection first, so that descriptors cannot pile up while the agent is stopped.
        def exchange(connection: Connection) -> Reply:
            self._last_tag += 1
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))]
            try:
                self._descriptors.sendmsg([struct.pack("<Q", self._last_tag)], rights, socket.MSG_NOSIGNAL)
            except OSError as error:
                if isinstance(error, ConnectionError) or self._refusal:
                    raise AgentLost from None
                raise FarlaneError("SYSTEM_ERROR", f"cannot share memory with the agent: {error.strerror}") from error
            connection.send({**fields, "tag": self._last_tag}, deadline)
            return connection.receive(deadline)

        self._check_usable()
        seconds_left = deadline.seconds_left()
        try:
            # The agent skips descriptors with lower tags, so they must be asked for in order.
            if not self._descriptor_lock.acquire(timeout=-1 if seconds_left is None else seconds_left):
                raise timed_out(deadline)
            self._check_usable()
            return self._lend(deadline, exchange)
        finally:
            # Ctrl-C may have come just before it was taken, or just after. This kind of lock knows its owner.
            with contextlib.suppress(RuntimeError):
                self._descriptor_lock.release()

    def tell(self, fields: Fields) -> None:
        """Sends a request that gets no reply. It neither waits nor locks, so a finalizer may call it."""
        if not self._refusal and self._pid == os.getpid():
            self._untold.append(encode_frame(0, fields))
            self._send_untold()

    def release(self, resource: int, deadline: Deadline, **fields: bool) -> None:
        """Closes something that the agent holds for us. If the session has ended, so has that."""
        if not self._refusal and self._pid == os.getpid():
            try:
                self.ask({"op": "release", "resource": resource, **fields}, deadline)
            except FarlaneError:
                if not self._refusal and not self._is_closing:
                    raise

    def close(self, timeout: float | None = None) -> None:
        """Calls in flight may finish, and an agent of our own hands on what it holds, until the timeout."""
        deadline = Deadline(_CLOSE_SECONDS if timeout is None else timeout)
        if self._pid != os.getpid():
            self._disown()
        if self not in _open_sessions:
            return
        wait_seconds = 0.0

        def exchange(connection: Connection) -> None:
            connection.send({"op": "close"}, deadline)
            connection.receive(deadline)

        try:
            self._is_closing = True
            while self._busy and deadline.seconds_left():
                time.sleep(_CLOSE_POLL_SECONDS)
            with contextlib.suppress(FarlaneError):
                self._check_usable()
                self._lend(deadline, exchange)
                # Only an agent that answers is given time to end by itself.
                wait_seconds = _CLOSE_SECONDS
        finally:
            self._end(wait_seconds)

    def _check_usable(self) -> None:
        if self._pid != os.getpid():
            self._disown()
        if self._refusal:
            raise FarlaneError(*self._refusal)

    def _lend(self, deadline: Deadline, work: Callable[[Connection], Result]) -> Result:
        """Also while the session is closing, when calls in flight may still need a slot."""
        if self._untold:
            self._send_untold()
        connection = None
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect(deadline)
                connection.send({"op": "hello", "version": _PROTOCOL_VERSION, "session": self._token}, deadline)
                try:
                    connection.receive(deadline)
                except FarlaneError:
                    connection.socket.close()
                    raise
            self._busy.add(connection)
            return work(connection)
        except AgentLost:
            raise self._lost() from None
        finally:
            if connection is not None:
                try:
                    self._take_back(connection)
                finally:
                    self._busy.discard(connection)

    def _send_untold(self) -> None:
        """What finds the socket full goes with a later call."""
        with contextlib.suppress(IndexError, OSError):
            while True:
                frame = self._untold.popleft()
                try:
                    # The kernel takes so small a frame whole or not at all.
                    self._first.socket.send(frame, socket.MSG_NOSIGNAL)
                except BlockingIOError:
                    return self._untold.appendleft(frame)

    def _connect(self, deadline: Deadline) -> Connection:
        try:
            connection = Connection.open(self._address, deadline)
        except (ConnectionError, FileNotFoundError):
            raise AgentLost from None
        except OSError as error:
            raise FarlaneError("SYSTEM_ERROR", f"cannot open a connection to the agent: {error.strerror}") from error
        self._sockets.add(connection.socket)
        return connection

    def _take_back(self, connection: Connection) -> None:
        if connection.socket.fileno() < 0:
            return
        if not connection.unanswered and not self._refusal and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
            # Another thread may have closed the session just now.
            if self._refusal:
                self._close_idle()
            return
        interruption = None
        while True:
            try:
                if connection.cancel() and not connection.wait_for_end(_LET_GO_SECONDS if self.process else None):
                    self._refuse(
                        "PEER_UNREACHABLE", "the agent was killed, since it stood still in the middle of a call"
                    )
                    self._end(0)
                break
            except BaseException as error:
                # A second Ctrl-C must not hand back memory that is still being written.
                if connection.socket.fileno() < 0:
                    raise
                interruption = error
        connection.socket.close()
        if interruption:
            raise interruption

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().socket.close()

    def _refuse(self, code: str, message: str, hint: str | None = None) -> None:
        self._refusal = self._refusal or (code, message, hint)

    def _lost(self) -> FarlaneError:
        if self._is_closing:
            return FarlaneError(*(self._refusal or _CLOSED))
        how = ""
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self.process.wait(0.1)
                how = f" by signal {-status}" if status < 0 else f" with status {status}"
        hint = "What it has printed, on standard error, may say why. Connect again for a new one."
        self._refuse("PEER_UNREACHABLE", f"the agent has ended{how}", hint)
        assert self._refusal
        return FarlaneError(*self._refusal)

    def _end(self, wait_seconds: float) -> None:
        self._refuse(*_CLOSED)
        self.kept = None
        _open_sessions.discard(self)
        self._first.socket.close()
        # Those that calls are using stay theirs, and the agent closes them once it has let go.
        self._close_idle()
        if hasattr(self, "_descriptors"):
            self._descriptors.close()
        if self.process:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(wait_seconds)
            finally:
                self.process.kill()
                self.process.wait()

    def _disown(self) -> None:
        """In a forked child. Its copies of the sockets would keep the agent from seeing the parent end."""
        self._refusal = (
            "CLOSED",
            "this connection to the agent belongs to the process that this one was forked from",
            "Call farlane.connect() again in the child.",
        )
        self._pid = os.getpid()
        _open_sessions.discard(self)
        for stream in list(self._sockets):
            stream.close()
        if self.process:
            # It is not this process's child, so it must not be reported as one that still runs.
            self.process.returncode = 0
            self.process = None


def _join(path: str, deadline: Deadline) -> Connection:
    try:
        return Connection.open(path, deadline)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        raise FarlaneError(
            "ACCESS_DENIED" if isinstance(error, PermissionError) else "PEER_UNREACHABLE",
            f"cannot join the agent at {path}: {error.strerror or error}",
            "Run `farlane agent` as this user, or unset FARLANE_AGENT for an agent of this process's own.",
        ) from None


def _disown_all() -> None:
    for session in list(_open_sessions):
        session._disown()


@atexit.register
def _close_all() -> None:
    for session in list(_open_sessions):
        session.close()


os.register_at_fork(after_in_child=_disown_all)
