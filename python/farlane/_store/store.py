from __future__ import annotations

import builtins
import dataclasses
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal

from .._agent.connection import Fields
from .._agent.deadline import Deadline
from .._agent.names import camel_cased
from .._agent.session import Session
from .._errors import FarlaneError, invalid, kind_of
from .._memory.buffer import whole_number
from .._memory.slots import Slots
from .._memory.spans import Spans
from .fetching import Fetcher, read_targets
from .publishing import Publisher
from .selection import Selection
from .tensors import Tensor, byte_length_of, copy_tensors, naming, new_tensor, read_slices, read_tensors, type_in
from .types import Checkpoint, CountedCheckpoint, Holds, Receipt, Slice, TensorDescription

Tensors = Mapping[str, Any] | Iterable[tuple[str, Any]]
Folder = str | os.PathLike[str]
Holders = str | Sequence[str] | None
CountAs = str | Literal[False] | None

_WHOLE_NUMBERS = ("step", "min_step", "keep_steps", "count")
# What a reader meets when the version that it has chosen is replaced.
_REPLACED = ("CHECKPOINT_NOT_FOUND", "SHARD_UNAVAILABLE")


def _options(from_: Holders = None, **options: Any) -> Fields:
    numbers = {name: whole_number(name, options[name]) for name in _WHOLE_NUMBERS if options.get(name) is not None}
    return camel_cased({"from": from_, **options, **numbers})


def _absolute(path: Folder) -> str:
    """The agent has another working directory."""
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise invalid(f"the folder must be a path, not {path!r:.80}")
    return os.path.join(os.getcwd(), os.fsdecode(path))


def _check_name(name: str) -> None:
    if not isinstance(name, str):
        raise invalid(f"the name must be a string, not {kind_of(name)}")


def _check_count_as(count_as: CountAs) -> None:
    if count_as is not None and count_as is not False and not (isinstance(count_as, str) and 0 < len(count_as) <= 100):
        raise invalid(f"count_as must be a name of at most 100 characters, or False, not {count_as!r:.80}")


class Store:
    """
    Publishes weights and fetches them, from peer to peer. Calls block, and their timeouts are in seconds.

    `from_` names holders to ask, where the node has no `metadata`. `step` or `version` chooses a version, by default
    the latest. `only` chooses files, by paths, folders or patterns.
    """

    def __init__(self, session: Session, slots: Slots) -> None:
        self._session = session
        self._slots = slots
        self._publisher = Publisher(session)
        self._fetchers: dict[str, Fetcher] = {}

    def publish(
        self,
        name: str,
        content: Tensors | Folder,
        *,
        step: int | None = None,
        part: tuple[int, int] | None = None,
        from_: Holders = None,
        keep_steps: int | None = None,
        as_new: bool | None = None,
        allow_outside_links: bool | None = None,
        timeout: float | None = None,
    ) -> Checkpoint:
        """
        Offers tensors, which it copies before it returns, or a folder, which must stay unchanged.

        With `part=(index, count)` it offers one rank's part of that `step`, and does not wait for the others.
        """
        deadline = Deadline(timeout)
        _check_name(name)
        options = _options(
            from_, step=step, keep_steps=keep_steps, as_new=as_new, allow_outside_links=allow_outside_links
        )
        if part is not None:
            if not isinstance(part, (tuple, builtins.list)) or len(part) != 2:
                raise invalid(f"part must be (index, count), not {part!r:.80}")
            options["part"] = {"index": whole_number("its index", part[0]), "count": whole_number("its count", part[1])}
        if isinstance(content, (str, os.PathLike)):
            return Checkpoint._of(self._ask("store.publishFolder", name, options, timeout, folder=_absolute(content)))
        self._session.check_open()
        tensors = (tensor for tensor in read_tensors(content) if part is None or not tensor.is_replica)
        groups = [[*tensors]] if isinstance(content, Mapping) else ([tensor] for tensor in tensors)
        return Checkpoint._of(self._publisher.publish(name, groups, options, deadline))

    def fetch_into(
        self,
        name: str,
        tensors: Tensors,
        *,
        slices: Mapping[str, Slice] | None = None,
        step: int | None = None,
        version: str | None = None,
        allow_older: bool = False,
        from_: Holders = None,
        only: Sequence[str] | None = None,
        share: bool = True,
        count_as: CountAs = None,
        timeout: float | None = None,
    ) -> Receipt:
        """
        Writes one version into the tensors, whose types and shapes it checks first. After that it raises `FetchError`.

        It keeps a copy on the host, which it serves to others. With `share=False` it needs only two batches of memory.
        """
        deadline = Deadline(timeout)
        _check_name(name)
        _check_count_as(count_as)
        if not isinstance(share, bool):
            raise invalid(f"share must be True or False, not {share!r:.80}")
        options = _options(from_, step=step, version=version, allow_older=allow_older, only=only)
        fetcher = self._fetchers.setdefault(name, Fetcher(self._session, self._slots))
        spans = Spans()
        try:
            targets = read_targets(read_tensors(tensors), read_slices(slices), spans)
            spans.wait_for_streams(deadline)
            request = {"name": name, "options": options, "tensors": [target.describe() for target in targets]}
            selection = Selection(self._session, request, deadline)
            while True:
                with selection:
                    try:
                        fetcher.fetch(selection, targets, deadline, share=share)
                    except FarlaneError as error:
                        selection = self._successor(selection, error, request, deadline)
                        continue
                    selection.count(count_as, deadline)
                    return selection.receipt
        finally:
            spans.release()

    def holds_of(self, name: str, tensors: Tensors) -> dict[str, Holds]:
        """What `fetch_into` has left in each tensor, as a `FetchError` has it. It is for after Ctrl-C."""
        _check_name(name)
        spans = Spans()
        try:
            targets = read_targets(read_tensors(tensors), {}, spans)
        finally:
            spans.release()
        return self._fetchers.get(name, Fetcher(self._session, self._slots)).holds_of(targets)

    def iter_tensors(
        self,
        name: str,
        names: Iterable[str] | None = None,
        *,
        slices: Mapping[str, Slice] | None = None,
        framework: Literal["torch", "numpy"] = "torch",
        step: int | None = None,
        version: str | None = None,
        allow_older: bool = False,
        from_: Holders = None,
        only: Sequence[str] | None = None,
        count_as: CountAs = None,
        timeout: float | None = None,
    ) -> Generator[tuple[str, Any], None, None]:
        """Yields names and new tensors on the host, all of one version. `timeout` is for each wait."""
        _check_count_as(count_as)
        if framework not in ("torch", "numpy"):
            raise invalid(f"framework must be 'torch' or 'numpy', not {framework!r:.80}")
        if isinstance(names, (str, bytes)) or not isinstance(names, Iterable | None):
            raise invalid(f"names must be a list of strings, not {kind_of(names)}")
        cuts = read_slices(slices)
        chosen = dict.fromkeys(cuts if names is None else names)
        if unused := cuts.keys() - chosen.keys():
            raise invalid(f"slices has {min(unused)!r}, which is not among the names")
        wanted = [{"names": [key], **({"slice": cuts[key]._asdict()} if key in cuts else {})} for key in chosen]
        options = _options(from_, step=step, version=version, allow_older=allow_older, only=only)
        request = {"name": name, "options": options, "tensors": wanted, "all": names is None}
        with Selection(self._session, request, Deadline(timeout)) as selection:
            # Before the first is yielded, so that no model is left half loaded over a type.
            for dtype, key in {each["dtype"]: each["name"] for each in selection.tensors}.items():
                with naming(key):
                    type_in(framework, dtype)
            lengths = [byte_length_of(each["dtype"], each["shape"]) for each in selection.tensors]
            for indexes, slot in selection.batches(0, lengths, self._slots, timeout):
                offset = 0
                for index in indexes:
                    key, dtype, shape = (selection.tensors[index][field] for field in ("name", "dtype", "shape"))
                    tensor = Tensor(key, new_tensor(framework, dtype, shape), dtype, shape, lengths[index])
                    copy_tensors([tensor], slot, offset, Deadline(None), into_buffer=False)
                    offset += lengths[index]
                    yield key, tensor.value
            selection.count(count_as, Deadline(timeout))

    def pull(
        self,
        name: str,
        folder: Folder,
        *,
        step: int | None = None,
        version: str | None = None,
        allow_older: bool = False,
        from_: Holders = None,
        only: Sequence[str] | None = None,
        share: bool = True,
        count_as: CountAs = None,
        timeout: float | None = None,
    ) -> Receipt:
        """Brings a version into a folder, moving only what differs, and serves it to others."""
        options = _options(
            from_, step=step, version=version, only=only, share=share, allow_older=allow_older, count_as=count_as
        )
        result = self._ask("store.pull", name, options, timeout, folder=_absolute(folder))
        return Receipt._of(result)._plus(result)

    def seed(
        self, name: str, folder: Folder, *, allow_outside_links: bool = False, timeout: float | None = None
    ) -> Checkpoint:
        """Serves a folder that was pulled or published earlier, as the version that it is."""
        options = _options(allow_outside_links=allow_outside_links)
        return Checkpoint._of(self._ask("store.seed", name, options, timeout, folder=_absolute(folder)))

    def find(
        self,
        name: str,
        *,
        step: int | None = None,
        version: str | None = None,
        allow_older: bool = False,
        from_: Holders = None,
        only: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> Checkpoint:
        """The version that a fetch would take."""
        options = _options(from_, step=step, version=version, allow_older=allow_older, only=only)
        return Checkpoint._of(self._ask("store.find", name, options, timeout))

    def tensors(
        self,
        name: str,
        *,
        step: int | None = None,
        version: str | None = None,
        allow_older: bool = False,
        from_: Holders = None,
        only: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> builtins.list[TensorDescription]:
        options = _options(from_, step=step, version=version, allow_older=allow_older, only=only)
        listed = self._ask("store.tensors", name, options, timeout)
        return [TensorDescription(each["name"], each["dtype"], tuple(each["shape"]), each["file"]) for each in listed]

    def list(
        self, prefix: str = "", *, from_: Holders = None, timeout: float | None = None
    ) -> builtins.list[Checkpoint]:
        """The latest version of each name that begins with the prefix."""
        return [Checkpoint._of(each) for each in self._ask("store.list", prefix, _options(from_), timeout)]

    def wait_for(
        self,
        name: str,
        *,
        step: int | None = None,
        min_step: int | None = None,
        newer_than: Checkpoint | None = None,
        from_: Holders = None,
        timeout: float | None = None,
    ) -> Checkpoint:
        """Waits, through outages, until there is such a version."""
        if not isinstance(newer_than, Checkpoint | None):
            raise invalid(f"newer_than must be a Checkpoint, not {kind_of(newer_than)}")
        held = newer_than and camel_cased(dataclasses.asdict(newer_than))
        options = _options(from_, step=step, min_step=min_step, newer_than=held)
        return Checkpoint._of(self._ask("store.waitFor", name, options, timeout))

    def wait_for_replicas(
        self, name: str, *, count: int, step: int | None = None, from_: Holders = None, timeout: float | None = None
    ) -> CountedCheckpoint:
        """Waits until that many workers have the version in their tensors or folders."""
        result = self._ask("store.waitForReplicas", name, _options(from_, count=count, step=step), timeout)
        return CountedCheckpoint._of(result, replica_count=result["replicaCount"])

    def withdraw(self, name: str, *, timeout: float | None = None) -> bool:
        """Stops serving what this node has published, and frees its copies. Gives whether there was something."""
        deadline = Deadline(timeout)
        was_there = bool(self._ask("store.withdraw", name, {}, timeout))
        self._publisher.free_released(name, deadline)
        return was_there

    def drop_replica(self, name: str, *, timeout: float | None = None) -> bool:
        """The same for what it has fetched, pulled or seeded. Tensors and files stay as they are."""
        was_there = bool(self._ask("store.dropReplica", name, {}, timeout))
        if name in self._fetchers:
            self._fetchers[name].free_staged()
        return was_there

    def _clear(self) -> None:
        self._publisher.clear()
        self._fetchers = {}

    def _successor(self, failed: Selection, error: FarlaneError, request: Fields, deadline: Deadline) -> Selection:
        """Gives the version that has replaced the one that failed, or raises the error."""
        try:
            later = Selection(self._session, request, deadline) if error.code in _REPLACED else None
        except FarlaneError:
            later = None
        if later is None:
            raise error
        if later.receipt.published_at_ms > failed.receipt.published_at_ms:
            return later
        with later:
            raise error

    def _ask(self, op: str, name: str, options: Fields, timeout: float | None, **fields: str) -> Any:
        request = {"op": op, "name": name, "options": options, **fields}
        # A pull that was given up must have let go of its folder before the next one begins.
        return self._session.ask(request, Deadline(timeout), is_direct=op == "store.pull").fields["result"]
