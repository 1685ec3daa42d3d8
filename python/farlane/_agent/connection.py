from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import struct
import termios
from typing import Any, NamedTuple

from .._errors import FarlaneError, error_from, invalid
from .deadline import Deadline

Fields = dict[str, Any]

_HEAD = struct.Struct("<III")
_CREDENTIALS = struct.Struct("iII")
_MAX_FRAME_BYTES = 256 * 2**20
_READ_BYTES = 2**16
# The agent keeps to a timeout itself, and its error says more. It gets this long to send that.
_REPLY_GRACE_SECONDS = 0.5
# A timeout of 0 makes a socket non-blocking.
_SOCKET_ERRORS = (TimeoutError, BlockingIOError, ConnectionError)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class Reply(NamedTuple):
    id: int
    fields: Fields
    binary: bytes


class AgentLost(Exception):
    """The agent has closed the connection. The session knows why, and makes an error of it."""


def encode_frame(request_id: int, fields: Fields, binary: bytes = b"") -> bytes:
    try:
        text = _encode(fields).encode()
    except (TypeError, ValueError) as error:
        raise invalid(f"an argument is not text, a number or a list of them: {error}") from None
    if _HEAD.size + len(text) + len(binary) > _MAX_FRAME_BYTES:
        raise FarlaneError("LIMIT_EXCEEDED", f"the keys and addresses of one call may take {_MAX_FRAME_BYTES} bytes")
    return b"".join((_HEAD.pack(request_id, len(text), len(binary)), text, binary))


class Connection:
    """One socket to the agent. One call uses it at a time, so no thread ever waits for another's reply."""

    def __init__(self, stream: socket.socket) -> None:
        self.socket = stream
        # `socket.setdefaulttimeout` must not apply.
        stream.settimeout(None)
        # By request: whether the agent touches the caller's own memory for it.
        self.unanswered: dict[int, bool] = {}
        self._last_id = 0
        self._input = b""

    @classmethod
    def open(cls, address: str | bytes, deadline: Deadline) -> Connection:
        with contextlib.ExitStack() as on_failure:
            stream = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            stream.settimeout(deadline.seconds_left())
            try:
                stream.connect(address)
            except (TimeoutError, BlockingIOError):
                raise timed_out(deadline) from None
            _, user, _ = _CREDENTIALS.unpack(
                stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            )
            if user != os.geteuid():
                raise FarlaneError(
                    "ACCESS_DENIED", f"the agent at {address!r} belongs to user {user}, and serves no other"
                )
            on_failure.pop_all()
        return cls(stream)

    def send(self, fields: Fields, deadline: Deadline, binary: bytes = b"", *, is_direct: bool = False) -> int:
        """Gives the request's number. With `is_direct` the agent touches the caller's memory until it replies."""
        seconds_left = deadline.seconds_left()
        if seconds_left is not None:
            fields = {**fields, "timeoutMs": round(1000 * seconds_left)}
        request_id = self._last_id = self._last_id % 0xFFFF_FFFF + 1
        frame = encode_frame(request_id, fields, binary)
        self.unanswered[request_id] = is_direct
        self._limit_wait(deadline)
        try:
            self.socket.sendall(frame, socket.MSG_NOSIGNAL)
        except _SOCKET_ERRORS as error:
            raise _explained(error, deadline) from None
        return request_id

    def receive(self, deadline: Deadline) -> Reply:
        """Gives the next reply, in whatever order they come, or raises its error."""
        self._fill(_HEAD.size, deadline)
        request_id, text_bytes, binary_bytes = _HEAD.unpack_from(self._input)
        binary_at = _HEAD.size + text_bytes
        end = binary_at + binary_bytes
        if end > _MAX_FRAME_BYTES:
            raise _not_an_agent()
        self._fill(end, deadline)
        frame, self._input = self._input, self._input[end:]
        self.unanswered.pop(request_id, None)
        try:
            fields = json.loads(frame[_HEAD.size : binary_at].decode())
        except ValueError:
            raise _not_an_agent() from None
        if "error" in fields:
            raise error_from(fields["error"])
        return Reply(request_id, fields, frame[binary_at:end])

    def receive_descriptor(self, deadline: Deadline) -> int | None:
        """A new session's first byte carries one. If the agent has refused the session, there is only its reply."""
        self._limit_wait(deadline)
        try:
            byte, ancillary, _, _ = self.socket.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
        except _SOCKET_ERRORS as error:
            raise _explained(error, deadline) from None
        if ancillary:
            return int(struct.unpack("i", ancillary[0][2])[0])
        self._input += byte
        return None

    def cancel(self) -> bool:
        """Cancels its requests for good. Gives whether the agent may still touch the caller's memory."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
        direct = [request_id for request_id, is_direct in self.unanswered.items() if is_direct]
        if direct != [self._last_id]:
            return bool(direct)
        # The agent begins no request that it reads after the shutdown, and the last one is unread if anything is.
        return not struct.unpack("i", fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))[0]

    def wait_for_end(self, seconds: float | None) -> bool:
        """After `cancel`. The agent closes the connection once all its requests have let go."""
        try:
            self.socket.settimeout(seconds)
            while self.socket.recv(_READ_BYTES):
                pass
        except (TimeoutError, BlockingIOError):
            return False
        except OSError:
            pass
        return True

    def _limit_wait(self, deadline: Deadline) -> None:
        seconds = deadline.seconds_left(_REPLY_GRACE_SECONDS)
        if seconds != self.socket.gettimeout():
            self.socket.settimeout(seconds)

    def _fill(self, byte_length: int, deadline: Deadline) -> None:
        chunks = [self._input]
        missing = byte_length - len(self._input)
        while missing > 0:
            self._limit_wait(deadline)
            try:
                chunk = self.socket.recv(max(missing, _READ_BYTES))
            except _SOCKET_ERRORS as error:
                raise _explained(error, deadline) from None
            if not chunk:
                raise AgentLost
            chunks.append(chunk)
            missing -= len(chunk)
        self._input = b"".join(chunks)


def _explained(error: OSError, deadline: Deadline) -> Exception:
    return AgentLost() if isinstance(error, ConnectionError) else timed_out(deadline)


def _not_an_agent() -> FarlaneError:
    hint = "Check that the socket is that of a `farlane agent`."
    return FarlaneError("PROTOCOL_ERROR", "the reply is no frame of the agent's protocol", hint)


def timed_out(deadline: Deadline) -> FarlaneError:
    hint = "Check that the agent's process is not stopped, and that the host is not overloaded."
    return FarlaneError("TIMEOUT", f"the agent has not answered in {deadline.timeout} s", hint)
