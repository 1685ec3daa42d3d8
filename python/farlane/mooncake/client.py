"""A store's way into the cache: its agent, and the settings of `setup` and `setup_dummy` that choose it."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from ..cache import Cache
from ..errors import FarlaneError
from ..memory.direct import Registration
from ..memory.spans import Pointer
from ..node import Node, connect
from .codes import warn_once
from .registered import RegisteredBuffers
from .settings import connect_on_free_port, parse_size, ports_to_try, split_host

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


def _connect(settings: Mapping[str, Any], host: str, port: int | None) -> Node:
    master = str(settings["master_server_addr"])
    if "://" not in master:
        master_host, master_port = split_host("master_server_addr", master)
        master = f"farlane://{master_host}:{master_port or _MASTER_PORT}"
    # With an engine, the port is that engine's.
    ports = ports_to_try(port if settings["engine"] is None else None, _PORT_RANGE)
    try:
        return connect_on_free_port(host, ports, settings["protocol"], settings["rdma_devices"], metadata=master)
    except FarlaneError as error:
        if error.code == "PEER_UNREACHABLE" and master in error.message:
            hint = "The master's address must be that of a `farlane cache serve`, and not of a mooncake_master."
            raise FarlaneError(error.code, error.message, hint) from None
        raise


class Client:
    """All that a store has between its `setup` and its `close`."""

    def __init__(self, node: Node, host: str | None, cache_name: str, lend_bytes: int, has_buffer: bool) -> None:
        self.node = node
        self.hostname = f"{host}:{node.address.rpartition(':')[2]}" if host else node.address
        self.has_buffer = has_buffer
        self.registered = RegisteredBuffers()
        self._registrations: dict[int, Registration] = {}
        self._lock = threading.Lock()
        try:
            # A get has no config, so it asks as many holders as any put has used.
            self.cache = node.cache(cache_name, lend_bytes=lend_bytes)
        except BaseException:
            node.close()
            raise
        self._by_replicas = {1: self.cache}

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
        node = _connect(settings, host, port)
        return cls(node, host if node.agent_pid else None, cache_name, lend_bytes, has_buffer)

    @classmethod
    def join(cls, address: str) -> Client:
        """Mooncake's address is a host and a port. Unless it is a path, it stands for the agent of this host."""
        folder = os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
        usual = os.environ.get("FARLANE_AGENT") or os.path.join(folder, f"farlane-agent-{os.geteuid()}.sock")
        return cls(connect(agent=str(address) if "/" in str(address) else usual), None, "kv", 0, True)

    def register(self, address: int, size: int) -> None:
        self.registered.add(address, size)
        try:
            self._registrations[address] = self.node.register(Pointer(address, size))
        except BaseException:
            self.registered.remove(address)
            raise

    def unregister(self, address: int) -> None:
        self.registered.remove(address)
        if registration := self._registrations.pop(address, None):
            registration.close()

    def cache_with(self, replicas: int) -> Cache:
        if replicas not in self._by_replicas:
            with self._lock:
                if replicas not in self._by_replicas:
                    self._by_replicas[replicas] = self.node.cache(self.cache.name, replicas=replicas)
                    self.cache = self._by_replicas[max(self._by_replicas)]
        return self._by_replicas[replicas]
