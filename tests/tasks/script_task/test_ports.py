"""Concurrent trials never share the port of a `torch.distributed` rendezvous."""

import socket
from types import SimpleNamespace

import pytest

from orchestrator.tasks.script_task import port_reservation
from orchestrator.tasks.script_task.environment import _build_port_variables
from orchestrator.tasks.script_task.runtime import port_hooks
from orchestrator.tasks.trainable import FatalTaskError

REMOTE_ADDRESS = "192.0.2.1"  # reserved for documentation; no test connects to it
DISTRIBUTED_SCRIPT = """
import os, sys
import torch.distributed as distributed
import orchestrator

distributed.init_process_group("gloo")
rank = distributed.get_rank()
distributed.destroy_process_group()
distributed.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[1]}", rank=rank, world_size=2)
orchestrator.log(loss=1 + rank)
distributed.barrier()
distributed.destroy_process_group()
"""


@pytest.fixture(name="distributed")
def patch_distributed_module(tmp_path, monkeypatch):
    """The hooks, installed on substitutes for torch's classes, with the reserved ports 1, 2 and 3."""

    class TCPStore:
        def __init__(self, host_name, port, world_size=None, is_master=False):
            if port == 666:
                raise RuntimeError("code: -98, name: EADDRINUSE")
            self.port = port or 40_000

    class RendezvousParameters(SimpleNamespace):
        pass

    def abort_run(message):
        raise SystemExit(message)

    for name in port_hooks.NODE_COUNT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(port_hooks.PORTS_VARIABLE, "1,2,3")
    monkeypatch.setattr("sys.argv", ["torchrun"])
    monkeypatch.setattr(port_hooks, "get_channel_directory", lambda: tmp_path)
    monkeypatch.setattr(port_hooks, "abort_run", abort_run)
    monkeypatch.setattr(port_hooks, "is_local_host", lambda host: host != REMOTE_ADDRESS)
    monkeypatch.setattr(port_hooks, "_launcher_node_count", 0)
    module = SimpleNamespace(TCPStore=TCPStore, RendezvousParameters=RendezvousParameters)
    port_hooks._patch_store(module)
    port_hooks._patch_launcher(module)
    return module


def test_reservations_are_disjoint_and_skip_used_ports(monkeypatch):
    with port_reservation.reserve_ports(3) as candidates, socket.socket() as server:
        server.bind(("127.0.0.1", candidates[0]))
        monkeypatch.setattr(port_reservation, "PORT_RANGE", candidates)
        with pytest.raises(FatalTaskError, match="in use"), port_reservation.reserve_ports(1):
            pass
        server = server.dup()
    with server, port_reservation.reserve_ports(2) as ports:
        assert sorted(ports) == sorted(candidates[1:])


@pytest.mark.parametrize(("host", "expected"), [("", "1"), ("localhost", "1"), (REMOTE_ADDRESS, None)])
def test_inherited_port_is_replaced_unless_host_is_remote(monkeypatch, host, expected):
    monkeypatch.setenv("MASTER_ADDR", host)
    monkeypatch.setenv("MASTER_PORT", "29500")
    assert _build_port_variables([1, 2]).get("MASTER_PORT") == expected


def test_each_hard_coded_port_has_one_replacement(distributed):
    requested = [12355, 1, 0, 40_000, 23456, 12355, 29500]
    assert [distributed.TCPStore("localhost", port).port for port in requested] == [
        *(2, 1, 40_000, 40_000),
        *(3, 2, 29500),
    ]


@pytest.mark.parametrize(
    ("host", "world_size", "node_count", "expected"),
    [
        ("127.0.0.1", 4, "", 2),
        ("127.0.0.1", 4, "2", 12355),
        ("this-host", 4, "", 12355),
        ("this-host", 4, "1", 2),
        ("this-host", 1, "", 2),
        (REMOTE_ADDRESS, 1, "1", 12355),
    ],
)
def test_only_single_node_port_is_replaced(distributed, monkeypatch, host, world_size, node_count, expected):
    monkeypatch.setenv("GROUP_WORLD_SIZE", node_count)
    assert distributed.TCPStore(host_name=host, port=12355, world_size=world_size).port == expected


@pytest.mark.parametrize(
    ("backend", "node_count", "port", "expected"),
    [
        ("static", 1, 29500, 2),
        ("c10d", 1, 0, 0),
        ("etcd", 1, 2379, 2379),
        ("c10d", 2, 9, 9),
        ("static", 2, 1, 29500),
    ],
)
def test_launcher_endpoint_is_replaced(distributed, backend, node_count, port, expected):
    parameters = distributed.RendezvousParameters(
        backend=backend, endpoint=f"localhost:{port}", max_nodes=node_count
    )
    assert parameters.endpoint == f"localhost:{expected}"


def test_collision_with_another_program_aborts_run(distributed):
    with pytest.raises(SystemExit, match="port 666 on this-host is in use"):
        distributed.TCPStore("this-host", 666, 2, True)
    with pytest.raises(RuntimeError):  # a second server of the same command
        distributed.TCPStore("this-host", 666, 2, True)


def test_torchrun_avoids_hard_coded_ports_and_reports_once(project, run_study):
    (project.path / "train.py").write_text(DISTRIBUTED_SCRIPT)
    with socket.socket() as first, socket.socket() as second:  # in place of another trial's
        for server in (first, second):
            server.bind(("127.0.0.1", 0))
        options = f"--nproc-per-node 2 --master-port {first.getsockname()[1]}"
        command = f"torchrun {options} train.py {second.getsockname()[1]}"
        project.write_study(task={"command": command}, final={"seeds": 1})
        run_study()
    assert [(row["status"], row["objective"]) for row in project.read_rows("trials")] == [("complete", "1.0")]
