"""Network namespaces, so that a Ray cluster under test can neither reach nor be reached by anything else.

They have no names and no route out, and vanish with their last process. Making one takes Linux, root and iproute2.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000


class NoNetworkError(RuntimeError):
    """This user cannot make a network namespace."""


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def ip(command: str, inside: tuple[str, ...] = ()) -> None:
    subprocess.run([*inside, "ip", *command.split()], check=True)


@contextmanager
def own_network() -> Iterator[None]:
    """For the length of the block, this thread and whatever it starts have only a loopback of their own."""
    reason = "Ray is only run in a network namespace, and making one takes Linux, root and iproute2"
    if sys.platform != "linux" or not shutil.which("ip"):
        raise NoNetworkError(reason)
    libc, outer = ctypes.CDLL(None), _current()
    try:
        if libc.unshare(CLONE_NEWNET):
            raise NoNetworkError(reason)
        try:
            ip("link set lo up")
            yield
        finally:
            if libc.setns(outer, CLONE_NEWNET):
                raise OSError("could not return to the outer network")
    finally:
        os.close(outer)


@contextmanager
def machine(bridge: str, address: str) -> Iterator[tuple[str, ...]]:
    """Another namespace, plugged into `bridge` with this /24 address. Yields the prefix of commands that run there."""
    with own_network():
        handle = _current()
    try:
        path, cable = f"/proc/{os.getpid()}/fd/{handle}", f"cable{address.rpartition('.')[2]}"
        inside = ("nsenter", f"--net={path}")
        ip(f"link add {cable} type veth peer name eth0 netns {path}")
        ip(f"link set {cable} master {bridge} up")
        ip(f"address add {address}/24 dev eth0", inside)
        ip("link set eth0 up", inside)
        yield inside
    finally:
        os.close(handle)


def tried_to_leave(pid: int) -> bool:
    """Whether anything in this process's namespace has aimed at an IPv4 address to which there is no route."""
    with open(f"/proc/{pid}/net/snmp") as counters:
        names, values = (line.split() for line in counters if line.startswith("Ip:"))
    return values[names.index("OutNoRoutes")] != "0"
