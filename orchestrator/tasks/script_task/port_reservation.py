"""Reserves TCP ports for the rendezvous of one command."""

import errno
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orchestrator.tasks.trainable import FatalTaskError

# Below the ports that the kernel assigns and PyTorch's defaults, and above those of Ray's workers.
PORT_RANGE = range(20_000, 29_000)
LOOPBACK_ADDRESS = "127.0.0.1"


@contextmanager
def reserve_ports(port_count: int) -> Iterator[list[int]]:
    """Yield free TCP ports that no other job on this machine receives until the context exits.

    The lock on a port is a UDP socket of the same number. The script can therefore bind the TCP port with any
    socket options, and the kernel releases the lock if the job's process dies.
    """
    ports: list[int] = []
    with ExitStack() as locks:
        while len(ports) < port_count:
            ports.append(locks.enter_context(_lock_free_port()).getsockname()[1])
        yield ports


def _lock_free_port() -> socket.socket:
    offset = secrets.randbelow(len(PORT_RANGE))  # independent of the job's seed
    for index in range(len(PORT_RANGE)):
        address, lock = (LOOPBACK_ADDRESS, PORT_RANGE[offset - index]), socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError as error:
            lock.close()
            if error.errno != errno.EADDRINUSE:
                raise FatalTaskError(f"cannot reserve a port on {LOOPBACK_ADDRESS}: {error}.") from None
        else:
            return lock
    raise FatalTaskError(f"every port from {PORT_RANGE[0]} to {PORT_RANGE[-1]} is in use.")
