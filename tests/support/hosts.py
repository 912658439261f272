"""Hosts made of network namespaces. They have no route but to the database's, which is one of them."""

import contextlib
import secrets
import subprocess

from tests.support.servers import Unavailable, program


def _ip(*arguments):
    done = subprocess.run([program("ip"), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"Network namespaces need root. ip {' '.join(arguments)}: {done.stderr.strip()}")


class Host:
    def __init__(self):
        self.name = f"queuety-{secrets.token_hex(4)}"
        self.prefix = [program("ip"), "netns", "exec", self.name]

    def __enter__(self):
        _ip("netns", "add", self.name)
        self.ip("link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        _ip("netns", "delete", self.name)

    def ip(self, *arguments):
        _ip("-n", self.name, *arguments)

    def wire_to(self, database, number):
        self.database, self.far_end = database, f"host{number}"
        self.database_address = f"10.213.{number}.1"
        self.ip("link", "add", "uplink", "type", "veth", "peer", self.far_end, "netns", database.name)
        self.ip("address", "add", f"10.213.{number}.2/30", "dev", "uplink")
        database.ip("address", "add", f"{self.database_address}/30", "dev", self.far_end)
        self.ip("link", "set", "uplink", "up")
        self.reconnect()

    def cut_off(self):
        """Packets vanish. No connection is closed."""
        self.database.ip("link", "set", self.far_end, "down")

    def reconnect(self):
        self.database.ip("link", "set", self.far_end, "up")


@contextlib.contextmanager
def network(count):
    """Gives the database's host and `count` others, each with a wire of its own to it."""
    with contextlib.ExitStack() as stack:
        database, *others = (stack.enter_context(Host()) for _ in range(count + 1))
        for number, host in enumerate(others):
            host.wire_to(database, number)
        yield database, others
