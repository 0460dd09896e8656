"""Moves a `torch.distributed` rendezvous on this machine to a port that is reserved for the command.

Every rendezvous over TCP constructs a TCPStore. The command's processes agree on each replacement port
through symbolic links in the channel directory, whose creation is atomic.
"""

import os
import re
import socket
import sys
from contextlib import suppress
from functools import wraps
from typing import Any

from orchestrator.provenance.runtime.import_hooks import call_after_import
from orchestrator.tasks.script_task.runtime.channel import abort_run, get_channel_directory

PORTS_VARIABLE = "ORCHESTRATOR_PORTS"  # comma-separated; the first is the default of MASTER_PORT
TORCHRUN_PORT_VARIABLE = "PET_MASTER_PORT"
TORCHRUN_DEFAULT_PORT = 29500
NODE_COUNT_VARIABLES = ("GROUP_WORLD_SIZE", "SLURM_STEP_NUM_NODES", "OMPI_MCA_orte_num_nodes")
COLLISION_PATTERN = re.compile(r"EADDRINUSE|[Aa]ddress already in use")

_launcher_node_count = 0  # torchrun's --nnodes, in its own process


def install_hooks() -> None:
    if PORTS_VARIABLE in os.environ:
        call_after_import("torch.distributed", _patch_store)
        call_after_import("torch.distributed.elastic.rendezvous.api", _patch_launcher)


def is_local_host(host: str) -> bool:
    """Return whether `host` is an address of this machine, or a name of one."""
    with suppress(OSError, UnicodeError):
        for family, _, _, _, address in socket.getaddrinfo(host.strip("[]"), 0):
            with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.bind(address)
                return True
    return False


def _patch_store(distributed: Any) -> None:
    if not hasattr(distributed, "TCPStore"):  # a build without distributed support
        return
    initialize = distributed.TCPStore.__init__

    @wraps(initialize)
    def initialize_on_reserved_port(
        store: Any, host_name: str, port: int, *arguments: Any, **keywords: Any
    ) -> None:
        if not port or keywords.get("master_listen_fd") is not None:  # the kernel has chosen the port
            initialize(store, host_name, port, *arguments, **keywords)
            _create_link(f"port-{store.port}", store.port)
            return
        options = dict(zip(("world_size", "is_master"), arguments, strict=False)) | keywords
        if _is_single_node(host_name, options.get("world_size")):
            port = _map_port(port)
        # A later server of this command may fail to bind by design: torchrun then connects as a client.
        is_first_server = options.get("is_master") and _create_link(f"server-{port}", port)
        try:
            initialize(store, host_name, port, *arguments, **keywords)
        except RuntimeError as error:
            if is_first_server and COLLISION_PATTERN.search(str(error)):
                abort_run(
                    f"the rendezvous port {port} on {host_name} is in use by another trial or program. Use "
                    "the address 127.0.0.1 or the port in MASTER_PORT, or run with --slots 1."
                )
            raise

    distributed.TCPStore.__init__ = initialize_on_reserved_port


def _patch_launcher(rendezvous_api: Any) -> None:
    """Replace the port in torchrun's endpoint, from which its workers get MASTER_PORT."""
    initialize = rendezvous_api.RendezvousParameters.__init__

    @wraps(initialize)
    def initialize_with_reserved_port(parameters: Any, *arguments: Any, **keywords: Any) -> None:
        global _launcher_node_count
        initialize(parameters, *arguments, **keywords)
        _launcher_node_count = parameters.max_nodes
        endpoint = re.fullmatch(r"(.+):([1-9]\d*)", parameters.endpoint or "")
        if endpoint and parameters.backend in ("static", "c10d"):
            host, port = endpoint[1], int(endpoint[2])
            if _is_single_node(host, None):
                parameters.endpoint = f"{host}:{_map_port(port)}"
            elif port == _get_reserved_ports()[0] and not any(str(port) in item for item in sys.argv):
                # The port is from TORCHRUN_PORT_VARIABLE, which the other nodes do not have.
                parameters.endpoint = f"{host}:{TORCHRUN_DEFAULT_PORT}"

    rendezvous_api.RendezvousParameters.__init__ = initialize_with_reserved_port


def _is_single_node(host: str, world_size: int | None) -> bool:
    """Without a launcher's node count, other machines may connect to any address except a loopback one."""
    counts = (os.environ.get(name, "") for name in NODE_COUNT_VARIABLES)
    node_count = _launcher_node_count or next((int(count) for count in counts if count.isdigit()), 0)
    if node_count > 1:
        return False
    is_loopback = host in ("localhost", "::1", "[::1]") or host.startswith("127.")
    return is_loopback or ((node_count == 1 or world_size == 1) and is_local_host(host))


def _get_reserved_ports() -> list[int]:
    return [int(port) for port in os.environ[PORTS_VARIABLE].split(",")]


def _map_port(port: int) -> int:
    """Return the reserved port that replaces `port`, or `port` itself once all have been assigned."""
    reserved_ports = _get_reserved_ports()
    if port in reserved_ports or _read_link(f"port-{port}"):
        return port
    for reserved_port in reserved_ports[1:]:
        _create_link(f"replaced-by-{reserved_port}", port)
        if _read_link(f"replaced-by-{reserved_port}") == port:
            return reserved_port
    return port


def _create_link(name: str, port: int) -> bool:
    """Return False if the link exists already."""
    with suppress(FileExistsError):
        (get_channel_directory() / name).symlink_to(str(port))
        return True
    return False


def _read_link(name: str) -> int | None:
    with suppress(FileNotFoundError):
        return int((get_channel_directory() / name).readlink().name)
    return None
