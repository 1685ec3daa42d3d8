"""Finds the `farlane` command, and starts an agent that belongs to this process."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .._errors import FarlaneError, invalid

_PACKAGE = Path(__file__).resolve().parents[1]
_MAIN = Path("dist", "cli", "main.js")
# Where scripts/build-wheels.js puts them in a platform wheel.
_CARRIED = [str(_PACKAGE / "runtime" / "bin" / "node"), str(_PACKAGE / "runtime" / "farlane" / _MAIN)]


def _command_of_clone(python_folder: Path) -> list[str] | None:
    node, main = shutil.which("node"), python_folder.parent / _MAIN
    return [node, str(main)] if node and python_folder.name == "python" and main.exists() else None


def find_command() -> list[str]:
    """
    FARLANE_COMMAND comes first, then the Node that a platform wheel carries, the built clone that this file lies in,
    the path, and the built clone that pip installed it from.
    """
    if given := os.environ.get("FARLANE_COMMAND", "").strip():
        try:
            return shlex.split(given)
        except ValueError as error:
            raise invalid(f"FARLANE_COMMAND is no command line: {error}") from None
    if os.path.exists(_CARRIED[0]):
        return _CARRIED
    if command := _command_of_clone(_PACKAGE.parent):
        return command
    if found := shutil.which("farlane"):
        return [found]
    # An installer notes there where the package came from (PEP 610).
    for note in _PACKAGE.parent.glob("farlane-*.dist-info/direct_url.json"):
        source = urlsplit(json.loads(note.read_bytes())["url"])
        if source.scheme == "file" and (command := _command_of_clone(Path(unquote(source.path)))):
            return command
    raise FarlaneError(
        "UNSUPPORTED",
        "cannot start an agent: there is no `farlane` command",
        "Install Farlane's platform wheel, which carries it, or run `npm install --global` with Farlane's tarball. "
        "FARLANE_COMMAND names the command where it is not on the path.",
    )


def _carried_environment() -> dict[str, str]:
    """Node's variables were set for the user's own Node and programs. Only the certificates that they trust hold."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NODE_", "NAPI_RS_", "OPENSSL_")) or name == "NODE_EXTRA_CA_CERTS"
    }
    return {**environment, "NODE_OPTIONS": os.environ.get("FARLANE_NODE_OPTIONS", "")}


def run_carried() -> None:
    """The platform wheel's `farlane` command. It looks for no other, so FARLANE_COMMAND may name this one."""
    try:
        os.execve(_CARRIED[0], [*_CARRIED, *sys.argv[1:]], _carried_environment())
    except OSError as error:
        sys.exit(f"farlane: cannot run {_CARRIED[0]}: {error.strerror}")


def start_agent() -> tuple[subprocess.Popen[bytes], bytes, socket.socket]:
    """Gives the process, its address, and the connection with whose end it ends."""
    command = find_command()
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as on_failure:
        # The kernel picks an abstract name, so there is no file to leave behind.
        listener.bind("")
        listener.listen()
        address: bytes = listener.getsockname()
        first = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        try:
            # Before the agent starts, so that it ends even if this process is killed meanwhile.
            first.connect(address)
            process = subprocess.Popen(
                [*command, "agent", "--owned-through", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=_carried_environment() if command == _CARRIED else None,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C goes to all of a terminal's foreground processes, and is meant for the call alone.
                start_new_session=True,
            )
        except OSError as error:
            # Only an error that names the file is the command's.
            if error.filename is None:
                raise
            raise FarlaneError("UNSUPPORTED", f"cannot run {shlex.join(command)}: {error.strerror}") from error
        on_failure.pop_all()
    return process, address, first
