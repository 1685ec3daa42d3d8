"""A store's way into the cache: its agent, and the settings of `setup` and `setup_dummy` that choose it."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .._cache import Cache
from .._errors import FarlaneError
from .._memory.direct import Registration
from .._memory.spans import Pointer
from .._node import Node, connect
from .codes import warn, warn_once
from .registered import RegisteredBuffers
from .settings import connect_on_free_port, parse_size, ports_to_try, split_host

Result = TypeVar("Result")
# Starts or joins an agent. It is given the port of the one before, if there was one.
Reach = Callable[[int | None], Node]

# In the order of `setup`'s arguments.
_DEFAULTS: dict[str, Any] = {
    "local_hostname": None,
    "metadata_server": None,
    "global_segment_size": 16 * 2**20,
    "local_buffer_size": 16 * 2**20,
    "protocol": "tcp",
    "rdma_devices": "",
    "master_server_addr": "127.0.0.1:50051",
    "engine": None,
    "enable_ssd_offload": False,
    "ssd_offload_path": "",
    "tenant_id": "default",
    "enable_client_http_server": False,
    "client_http_port": 9300,
}
# LMCache passes its own names on.
_OTHER_NAMES = {"device_name": "rdma_devices", "master_server_address": "master_server_addr"}
_REFUSED = {
    "enable_ssd_offload": "values lie only in memory",
    "enable_client_http_server": "`farlane cache serve` and `farlane agent` serve the metrics",
    "ipc_socket_path": "only `farlane agent` serves other processes",
}
_MASTER_PORT = 50051
_PORT_RANGE = {"MC_STORE_CLIENT_MIN_PORT": 12300, "MC_STORE_CLIENT_MAX_PORT": 14300}


def settings_of(arguments: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """From either form of `setup`. A wrong call is a TypeError, by which the programs find out what they may pass."""
    config = arguments[0] if len(arguments) == 1 and not named else named.get("config")
    if isinstance(config, Mapping):
        for name in config.keys() - {*_DEFAULTS, *_OTHER_NAMES, *_REFUSED}:
            warn_once(f"the setting {name!r:.80} is not known, and has no effect")
        renamed = {ours: config[theirs] for theirs, ours in _OTHER_NAMES.items() if config.get(theirs)}
        return {**_DEFAULTS, **renamed, **config}
    if len(arguments) > len(_DEFAULTS):
        raise TypeError(f"setup() takes at most {len(_DEFAULTS)} arguments")
    positional = dict(zip(_DEFAULTS, arguments, strict=False))
    if wrong := [name for name in named if name not in _DEFAULTS or name in positional]:
        raise TypeError(f"setup() got an unexpected or repeated argument: {', '.join(wrong)}")
    return {**_DEFAULTS, **positional, **named}


def _connect(settings: Mapping[str, Any], agent: str, host: str, port: int | None) -> Node:
    master = str(settings["master_server_addr"])
    if "://" not in master:
        master_host, master_port = split_host("master_server_addr", master)
        master = f"farlane://{master_host}:{master_port or _MASTER_PORT}"
    ports, protocol, devices = ports_to_try(port, _PORT_RANGE), settings["protocol"], settings["rdma_devices"]
    try:
        return connect_on_free_port(host, ports, protocol, devices, metadata=master, agent=agent)
    except FarlaneError as error:
        if error.code == "PEER_UNREACHABLE" and master in error.message:
            hint = "The master's address must be that of a `farlane cache serve`, and not of a mooncake_master."
            raise FarlaneError(error.code, error.message, hint) from None
        raise


class Attachment:
    """What a store has in one agent."""

    def __init__(self, node: Node, cache_name: str, lend_bytes: int) -> None:
        self.node = node
        self.registrations: dict[int, Registration] = {}
        self._lock = threading.Lock()
        try:
            # A get has no config, so it asks as many holders as any put has used.
            self.cache = node.cache(cache_name, lend_bytes=lend_bytes)
        except BaseException:
            node.close()
            raise
        self._by_replicas = {1: self.cache}

    def cache_with(self, replicas: int) -> Cache:
        if replicas not in self._by_replicas:
            with self._lock:
                if replicas not in self._by_replicas:
                    self._by_replicas[replicas] = self.node.cache(self.cache.name, replicas=replicas)
                    self.cache = self._by_replicas[max(self._by_replicas)]
        return self._by_replicas[replicas]

    def successor(self, node: Node, lend_bytes: int, buffers: Iterable[tuple[int, int]]) -> Attachment:
        """The same in another agent, with the buffers between those addresses."""
        attachment = Attachment(node, self.cache.name, lend_bytes)
        try:
            attachment.cache_with(max(self._by_replicas))
            for start, end in buffers:
                attachment.registrations[start] = node.register(Pointer(start, end - start))
        except BaseException:
            node.close()
            raise
        return attachment


class Client:
    """All that a store has between its `setup` and its `close`. When its agent has ended, it gets another."""

    def __init__(self, reach: Reach, host: str | None, cache_name: str, lend_bytes: int, has_buffer: bool) -> None:
        self.has_buffer = has_buffer
        self.registered = RegisteredBuffers()
        self._reach = reach
        self._host = host
        self._lend_bytes = lend_bytes
        # For a change of the agent, or of what is registered in it. Registering may lead to a change of the agent.
        self._lock = threading.RLock()
        self._is_closed = False
        # When the next try may begin, and why the last has failed.
        self._setback: tuple[float, FarlaneError] | None = None
        self._attachment = Attachment(reach(None), cache_name, lend_bytes)

    @classmethod
    def start(cls, settings: Mapping[str, Any]) -> Client:
        for name, reason in _REFUSED.items():
            if str(settings.get(name) or "").lower() not in ("", "0", "false", "no", "off"):
                raise FarlaneError("UNSUPPORTED", f"{name} cannot be honoured, since {reason}")
        lend_bytes = parse_size("global_segment_size", settings["global_segment_size"])
        has_buffer = parse_size("local_buffer_size", settings["local_buffer_size"]) > 0
        host, port = split_host("local_hostname", settings["local_hostname"])
        tenant = settings["tenant_id"]
        cache_name = "kv" if tenant in ("default", "", None) else f"tenant-{tenant}"
        agent = os.environ.get("FARLANE_AGENT", "")
        # With an engine, the port is that engine's.
        given_port = port if settings["engine"] is None else None

        def reach(last_port: int | None) -> Node:
            return _connect(settings, agent, host, last_port or given_port)

        return cls(reach, None if agent else host, cache_name, lend_bytes, has_buffer)

    @classmethod
    def join(cls, address: str) -> Client:
        """Mooncake's address is a host and a port. Unless it is a path, it stands for the agent of this host."""
        folder = os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
        usual = os.environ.get("FARLANE_AGENT") or os.path.join(folder, f"farlane-agent-{os.geteuid()}.sock")
        path = str(address) if "/" in str(address) else usual
        return cls(lambda _: connect(agent=path, metadata=False), None, "kv", 0, True)

    @property
    def node(self) -> Node:
        return self._attachment.node

    @property
    def hostname(self) -> str:
        return f"{self._host}:{self._port}" if self._host else self.node.address

    def run(self, work: Callable[[Attachment], Result]) -> Result:
        """For work that can be done twice. If it finds that the agent has ended, it is done again with the next."""
        attachment = self._attachment
        try:
            return work(attachment)
        except FarlaneError:
            if not attachment.node._session.is_lost:
                raise
        return work(self._replace(attachment))

    def run_once(self, work: Callable[[Attachment], Result]) -> Result:
        """For a removal, which the second time would say that the keys had not been there."""
        attachment = self._attachment
        attachment.node._session.look_for_loss()
        return work(self._replace(attachment) if attachment.node._session.is_lost else attachment)

    def register(self, address: int, size: int) -> None:
        def register(attachment: Attachment) -> None:
            attachment.registrations[address] = attachment.node.register(Pointer(address, size))

        with self._lock:
            self.registered.add(address, size)
            try:
                self.run(register)
            except BaseException:
                self.registered.remove(address)
                raise

    def unregister(self, address: int) -> None:
        with self._lock:
            self.registered.remove(address)
            if registration := self._attachment.registrations.pop(address, None):
                registration.close()

    def close(self) -> None:
        self._is_closed = True
        self.node.close()

    @property
    def _port(self) -> int:
        return int(self.node.address.rpartition(":")[2])

    def _replace(self, lost: Attachment) -> Attachment:
        with self._lock:
            if self._attachment is lost and not self._is_closed:
                began = time.monotonic()
                if self._setback and began < self._setback[0]:
                    failure = self._setback[1]
                    raise FarlaneError(failure.code, failure.message, failure.hint)
                try:
                    lost.node.close()
                    buffers = self.registered.ranges_at(lost.registrations)
                    self._attachment = lost.successor(self._reach(self._port), self._lend_bytes, buffers)
                except FarlaneError as error:
                    failure = FarlaneError(error.code, f"the agent has ended, and {error.message}", error.hint)
                    # Starting an agent takes a while, so calls spend at most half of their time on tries that fail.
                    self._setback = (2 * time.monotonic() - began, failure)
                    raise failure from error
                warn("the agent had ended, and the store goes on with a new one. The values that it held are lost")
                # A close on another thread has found only the old one.
                if self._is_closed:
                    self.node.close()
            return self._attachment
