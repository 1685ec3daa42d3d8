"""The processes that tests start, and what can be seen of them from outside."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.parse
from pathlib import Path

import pytest

from farlane import FarlaneError
from farlane._agent.launch import find_command

MIB = 2**20
# No test waits this long unless it fails.
LIMIT_SECONDS = 30


def preloading(*sources):
    """The variables with which a Node process runs those modules first."""
    flags = [f"--import=data:text/javascript,{urllib.parse.quote(source)}" for source in sources]
    return {"NODE_OPTIONS": " ".join(flags)}


# On Node 20 an agent optimizes its code early. One that lives for a few tests spends a third of its time on that.
NO_OPTIMIZER = """
    import { setFlagsFromString } from 'node:v8';
    if (process.versions.node.startsWith('20.')) setFlagsFromString('--max-optimized-bytecode-size=0');
"""
# An engine keeps a peer's memory mapped for 5 s after its last use, by a timer that it unrefs. This shortens that one.
_SHORT_LINGER = """
    const { setTimeout } = globalThis;
    globalThis.setTimeout = (callback, delayMs, ...rest) => {
      const timer = setTimeout(callback, delayMs, ...rest);
      if (delayMs === 5000) timer.unref = () => (clearTimeout(timer), setTimeout(callback, 100, ...rest).unref());
      return timer;
    };
"""
UNMAPS_SOON = preloading(NO_OPTIMIZER, _SHORT_LINGER)


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it has not come true in time"
        time.sleep(0.01)
    return answer


@contextlib.contextmanager
def raises(code, match=None):
    with pytest.raises(FarlaneError, match=match) as caught:
        yield caught
    assert caught.value.code == code


def state_of(pid):
    """The kernel's letter for it, or None once it has been reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def descriptor_count(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: state_of(pid) == "T")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


class Process(subprocess.Popen):
    """It is killed at the end of its `with`."""

    def __init__(self, command, *, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(command, env={**os.environ, **(env or {})}, text=True, **{**pipes, **options})

    def read_line(self):
        line = self.stdout.readline()
        assert line, f"it has ended with {self.wait()}"
        return line.rstrip("\n")

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


class Server(Process):
    """A `farlane` command that serves. What it prints once it is ready become its `address`, `metadata` and so on."""

    def __init__(self, *words, **options):
        super().__init__([*find_command(), *map(str, words), "--json"], **options)
        text = self.read_line()
        while not text.endswith("}"):
            text += self.read_line()
        vars(self).update(json.loads(text))

    @classmethod
    def holder(cls, lend_bytes, *words, **options):
        return cls("cache", "serve", "--listen", "127.0.0.1:0", "--lend", lend_bytes, *words, **options)

    @classmethod
    @contextlib.contextmanager
    def agent(cls, *words, **options):
        with (
            tempfile.TemporaryDirectory() as folder,
            cls("agent", "--socket", f"{folder}/agent.sock", *words, **options) as server,
        ):
            yield server


def start_python(source, *arguments, **options):
    """With every warning on."""
    return Process([sys.executable, "-X", "dev", "-c", textwrap.dedent(source), *map(str, arguments)], **options)


def run_python(source, *arguments, **options):
    """Gives what it prints. It must succeed, with nothing on standard error."""
    with start_python(source, *arguments, stderr=subprocess.PIPE, **options) as process:
        output, errors = process.communicate(timeout=LIMIT_SECONDS)
    assert (process.returncode, errors) == (0, ""), errors
    return output


def shared_files(pid="self"):
    """The inodes of the buffers and slots that it has mapped or open."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in lines if "/memfd:farlane " in line}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "/memfd:farlane " in os.readlink(link):
                inodes.add(link.stat().st_ino)
    return inodes
