"""The thread that copies for peers, between slots and the registered memory that the agent cannot reach."""

from __future__ import annotations

import contextlib
import threading
from array import array

from .._agent.connection import Connection, Fields
from .._agent.deadline import Deadline
from .._agent.session import Session
from .._errors import FarlaneError
from .._memory.buffer import Buffer
from .._memory.slots import Copier

_FOREVER = Deadline(None)


def start_serving(
    session: Session, transfers: int, slots: list[Buffer], has_gpu_memory: threading.Event
) -> threading.Thread:
    """It ends with the session. There is only one, since that is what keeps the copies in order."""

    def serve(connection: Connection) -> None:
        failures: list[Fields] = []
        while True:
            connection.send({"op": "transfers.serve", "transfers": transfers, "failures": failures}, _FOREVER)
            reply = connection.receive(_FOREVER)
            failures = _copy(reply.fields["copies"], array("Q", reply.binary), slots, not has_gpu_memory.is_set())

    def run() -> None:
        with contextlib.suppress(FarlaneError):
            session.run(_FOREVER, serve)

    thread = threading.Thread(target=run, name="farlane-transfers", daemon=True)
    thread.start()
    return thread


def _copy(copies: list[Fields], numbers: array[int], slots: list[Buffer], is_host: bool) -> list[Fields]:
    failures: list[Fields] = []
    end = 0
    for index, copy in enumerate(copies):
        start, middle, end = end, end + copy["count"], end + 2 * copy["count"]
        try:
            with Copier(is_host=is_host) as copier:
                copier.start(
                    slots[copy["slot"]], 0, numbers[start:middle], numbers[middle:end], into_slot=copy["intoSlot"]
                )
        except Exception as error:
            # Whatever went wrong, the thread must go on, and the initiator must hear of it.
            failures.append({"index": index, "message": f"the owner could not copy: {error}"})
    return failures
