"""Threads for asynchronous batches. `ThreadPoolExecutor` refuses all work once the main thread has ended."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

_THREADS_FOR_A_PEER = 4

_Job = tuple[Callable[[], None], "Future[None]"]


class Background:
    """Each peer has threads of its own, so that one which is stopped holds up no other. They end when they are idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[_Job]] = {}
        self._threads: dict[str, set[threading.Thread]] = {}

    def submit(self, peer: str, work: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()
        # The program's end waits for its batches, but a daemon that goes on submitting must not put it off for ever.
        is_daemon = threading.current_thread().daemon and not threading.main_thread().is_alive()
        thread = threading.Thread(target=self._serve, args=(peer,), name="farlane-batch", daemon=is_daemon)
        with self._lock:
            threads = self._threads.get(peer, set())
            try:
                if len(threads) < _THREADS_FOR_A_PEER:
                    thread.start()
                    threads.add(thread)
            except RuntimeError:
                # The system has no more threads, or Python is ending and starts none.
                pass
            if threads:
                self._threads[peer] = threads
                self._waiting.setdefault(peer, deque()).append((work, future))
                return future
        _run(work, future)
        return future

    def _serve(self, peer: str) -> None:
        while job := self._take(peer):
            _run(*job)

    def _take(self, peer: str) -> _Job | None:
        with self._lock:
            if waiting := self._waiting.get(peer):
                return waiting.popleft()
            self._waiting.pop(peer, None)
            threads = self._threads.pop(peer, set()) - {threading.current_thread()}
            if threads:
                self._threads[peer] = threads
            return None


def _run(work: Callable[[], None], future: Future[None]) -> None:
    try:
        work()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(None)
