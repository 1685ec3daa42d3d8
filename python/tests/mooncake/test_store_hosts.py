"""The manual's steps for several hosts, with a network namespace for each."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from farlane._agent.launch import find_command
from support import LIMIT_SECONDS, Process

SECRET = {"FARLANE_SECRET": "the same on all hosts"}
RANK = """
import sys
from mooncake.store import MooncakeDistributedStore
store = MooncakeDistributedStore()
print(store.setup(sys.argv[1], "P2PHANDSHAKE", int(sys.argv[2]), 1, "rdma", "", "10.0.0.1:50051"), flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""


def enter(host):
    return ["nsenter", f"--target={host.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def hosts():
    """Gives the command that runs a program on each."""
    isolate = ["unshare", "--map-root-user", "--net"]
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])) or subprocess.call([*isolate, "true"]):
        pytest.skip("needs iproute2")
    stay = ["sh", "-c", "ip link set lo up && echo ready && exec cat"]
    with Process([*isolate, *stay]) as first:
        first.read_line()
        with Process([*enter(first), "unshare", "--net", *stay]) as second:
            second.read_line()
            subprocess.check_call([*enter(first), *f"ip link add v type veth peer name v netns {second.pid}".split()])
            for number, host in enumerate((first, second), 1):
                steps = f"ip address add 10.0.0.{number}/24 dev v && ip link set v up"
                subprocess.check_call([*enter(host), "sh", "-c", steps])
            yield enter(first), enter(second)


def ask(rank, expression):
    print(expression, file=rank.stdin, flush=True)
    return rank.read_line()


def test_ranks_on_two_hosts_share_values_and_need_the_secret(hosts, stand_in_folder):
    first, second = hosts
    with contextlib.ExitStack() as stack:

        def start_rank(host, address, lend_bytes, secret=SECRET):
            command = [*host, sys.executable, "-c", RANK, address, str(lend_bytes)]
            env = {**secret, "PYTHONPATH": stand_in_folder}
            return stack.enter_context(Process(command, env=env, stderr=subprocess.PIPE))

        serve = [*first, *find_command(), "cache", "serve", "--listen", "10.0.0.1:50051", "--lend", "16MiB"]
        stack.enter_context(Process(serve, env=SECRET)).read_line()
        far, near = start_rank(second, "10.0.0.2", 2**24), start_rank(first, "10.0.0.1", 0)
        assert [far.read_line(), near.read_line()] == ["0", "0"]
        keys, values = "[str(n) for n in range(64)]", "[bytes([n]) * 65536 for n in range(64)]"
        assert ask(near, f"store.put_batch({keys}, {values})") == "0"
        assert ask(far, f"store.get_batch({keys}) == {values}") == "True"
        assert (
            ask(near, "[holder['keys'] > 0 for holder in store._client.node.cache().stats()['holders']]")
            == "[True, True]"
        )

        for secret, code in (({}, "-600\n"), ({"FARLANE_SECRET": "another, of some length"}, "-601\n")):
            output, errors = start_rank(second, "10.0.0.2", 0, secret).communicate(timeout=LIMIT_SECONDS)
            assert output == code and "secret" in errors.lower()


@pytest.mark.parametrize(("listen", "host"), [(":7400", "10.0.0.1"), ("127.0.0.1:7400", "127.0.0.1")])
def test_who_names_the_service_localhost_can_be_reached_as_widely_as_it(hosts, listen, host):
    serve = [*hosts[0], *find_command(), "cache", "serve", "--json"]
    url = "farlane://localhost:7400"
    client = [*hosts[0], sys.executable, "-c", f"import farlane; print(farlane.connect(metadata='{url}').address)"]
    with Process([*serve, "--lend", "0", "--listen", listen], env=SECRET) as service:
        service.read_line()
        with Process([*serve, "--metadata", url], env=SECRET) as holder, Process(client, env=SECRET) as agent:
            assert f'"address":"{host}:' in holder.read_line()
            assert agent.read_line().startswith(f"{host}:")
