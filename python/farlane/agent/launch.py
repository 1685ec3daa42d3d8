"""Finds the `farlane` command, and starts an agent that belongs to this process."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

from ..errors import FarlaneError

_PACKAGE = Path(__file__).resolve().parents[1]
_MAIN = Path("dist", "cli", "main.js")


def find_command() -> list[str]:
    """FARLANE_COMMAND comes first, then the Node that a platform wheel carries, a built checkout, and the path."""
    if given := os.environ.get("FARLANE_COMMAND"):
        return shlex.split(given)
    carried = _PACKAGE / "runtime"
    if (carried / "bin" / "node").exists():
        return [str(carried / "bin" / "node"), str(carried / "farlane" / _MAIN)]
    checkout = _PACKAGE.parents[1]
    node = shutil.which("node")
    if node and _PACKAGE.parent.name == "python" and (checkout / _MAIN).exists():
        return [node, str(checkout / _MAIN)]
    if found := shutil.which("farlane"):
        return [found]
    raise FarlaneError(
        "UNSUPPORTED",
        "cannot start an agent: there is no `farlane` command",
        "Install Farlane's platform wheel, which carries it, or run `npm install --global` with Farlane's tarball. "
        "FARLANE_COMMAND names the command where it is not on the path.",
    )


def start_agent() -> tuple[subprocess.Popen[bytes], bytes, socket.socket]:
    """Gives the process, its address, and the connection with whose end it ends."""
    command = find_command()
    with socket.socket(socket.AF_UNIX) as listener:
        # The kernel picks an abstract name, so there is no file to leave behind.
        listener.bind("")
        listener.listen()
        address: bytes = listener.getsockname()
        first = socket.socket(socket.AF_UNIX)
        try:
            # Before the agent starts, so that it ends even if this process is killed meanwhile.
            first.connect(address)
            process = subprocess.Popen(
                [*command, "agent", "--owned-through", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C goes to all of a terminal's foreground processes, and is meant for the call alone.
                start_new_session=True,
            )
        except OSError as error:
            first.close()
            raise FarlaneError("UNSUPPORTED", f"cannot run {shlex.join(command)}: {error.strerror}") from error
    return process, address, first
