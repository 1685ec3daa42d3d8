from __future__ import annotations

import mmap
import os
from collections.abc import Mapping
from typing import Any

from ._agent.deadline import Deadline
from ._agent.names import camel_cased
from ._agent.session import Session
from ._cache import Cache
from ._errors import invalid, kind_of
from ._memory.buffer import Buffer, whole_number
from ._memory.direct import GpuDirect, Registration
from ._memory.slots import Slots
from ._memory.spans import Spans
from ._store.store import Store


def connect(
    *, agent: str | os.PathLike[str] | None = None, timeout: float | None = None, **engine_options: Any
) -> Node:
    """
    Joins the agent at the socket `agent`, or at FARLANE_AGENT. With neither it starts one that ends with this process.

    The other options are the engine's, with underscores: `metadata`, `listen`, `advertise`, `name`, `labels`,
    `transports`, `devices`, `secret` and so on. As for the command, FARLANE_METADATA, FARLANE_SECRET and
    FARLANE_TRANSPORT give the defaults, and `metadata=False` joins no cluster. The host's agent has its own options,
    and refuses a `metadata` or a `name` that is not its own.
    """
    path = os.environ.get("FARLANE_AGENT") if agent is None else os.fspath(agent)
    options = camel_cased(engine_options)
    if isinstance(options.get("metadata"), Mapping):
        options["metadata"] = camel_cased(options["metadata"])
    if os.environ.get("FARLANE_METADATA"):
        options.setdefault("metadata", os.environ["FARLANE_METADATA"])
    if options.get("metadata") is False:
        del options["metadata"]
    if os.environ.get("FARLANE_SECRET"):
        options.setdefault("secret", os.environ["FARLANE_SECRET"])
    if os.environ.get("FARLANE_TRANSPORT"):
        options.setdefault("transports", [os.environ["FARLANE_TRANSPORT"]])
    if isinstance(options.get("secret"), bytes):
        raise invalid("secret must be a string, or False")
    return Node(Session(path or None, options, Deadline(timeout)))


class Node:
    """This process in a cluster. Its calls block, can come from many threads, and take a `timeout` in seconds."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._slots = Slots()
        self._gpu_direct = GpuDirect(session, self._slots)
        self._store = Store(session, self._slots)
        # What it has published stays on offer until the session ends, even if the program forgets this node.
        session.kept = self._store
        # These are the agent's engine's.
        self.id: str = session.engine["id"]
        self.name: str | None = session.engine.get("name")
        self.address: str = session.engine["address"]
        self.metadata: str | None = session.engine.get("metadata")
        self.transports: tuple[str, ...] = tuple(session.engine["transports"])

    @property
    def agent_pid(self) -> int | None:
        """Of an agent of this process's own."""
        return self._session.process.pid if self._session.process else None

    @property
    def store(self) -> Store:
        """The checkpoint store. From its first use the agent answers other stores."""
        self._session.tell({"op": "store.open"})
        return self._store

    def allocate(self, byte_length: int, *, timeout: float | None = None) -> Buffer:
        """Zeros that the agent has too, so that `numpy.frombuffer` and `torch.frombuffer` of them move with no copy."""
        return self._share(Buffer._allocate(byte_length), timeout)

    def map(
        self,
        file: int | str | os.PathLike[str],
        *,
        offset: int = 0,
        byte_length: int | None = None,
        timeout: float | None = None,
    ) -> Buffer:
        """The same for a file that others may have mapped too, such as one in /dev/shm, by its path or a descriptor."""
        offset = whole_number("offset", offset)
        if offset % mmap.PAGESIZE:
            raise invalid(f"offset must be a multiple of {mmap.PAGESIZE}, not {offset}")
        try:
            with open(file, "r+b", buffering=0, closefd=not isinstance(file, int)) as opened:
                length = 0 if byte_length is None else whole_number("byte_length", byte_length, 1)
                buffer = Buffer._of_file(opened.fileno(), offset, length)
        except (OSError, TypeError, ValueError, OverflowError) as error:
            raise invalid(f"cannot map {file!r}: {error}") from error
        return self._share(buffer, timeout)

    def register(self, memory: Any, *, timeout: float | None = None) -> Registration:
        """Lets RDMA cards reach a tensor, an array or a `Pointer` on a GPU, where they can. It works without, too."""
        spans = Spans()
        try:
            address, byte_length = spans.locate(memory, is_written=False)
        finally:
            spans.release()
        return self._gpu_direct.register(address, byte_length, Deadline(timeout), memory)

    def cache(self, name: str = "kv", *, lend_bytes: int = 0, replicas: int = 1, timeout: float | None = None) -> Cache:
        """With `lend_bytes` the agent holds values too. What the host's agent lends outlives this process."""
        counts = {
            "lendBytes": whole_number("lend_bytes", lend_bytes),
            "replicas": whole_number("replicas", replicas, 1),
        }
        opened = self._session.ask({"op": "cache.open", "name": name, **counts}, Deadline(timeout)).fields
        return Cache(self._session, self._slots, self._gpu_direct, name, opened)

    def members(self, labels: Mapping[str, str] | None = None, *, timeout: float | None = None) -> list[dict[str, Any]]:
        """The engines of the cluster that have all of those labels."""
        if not isinstance(labels, Mapping | None):
            raise invalid(f"labels must be a dict, not {kind_of(labels)}")
        reply = self._session.ask({"op": "members", "labels": dict(labels or {})}, Deadline(timeout))
        return [{"name": None, **member} for member in reply.fields["members"]]

    def metrics(self, *, timeout: float | None = None) -> str:
        """The agent's figures, in Prometheus's text format."""
        return str(self._session.ask({"op": "metrics"}, Deadline(timeout)).fields["text"])

    def close(self, *, timeout: float | None = None) -> None:
        """For 5 s or `timeout`, calls in flight may finish and an agent of its own hands its values on."""
        self._session.close(timeout)
        self._store._clear()
        self._slots.clear()
        self._gpu_direct.clear()

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _share(self, buffer: Buffer, timeout: float | None) -> Buffer:
        buffer._mapping.share_with(self._session, Deadline(timeout))
        return buffer
