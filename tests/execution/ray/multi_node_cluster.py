"""A real Ray cluster of several nodes on this machine, with the product's private settings.

It runs in a separate process, which reads one JSON request per line and kills its session at end of input.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil

from orchestrator.execution.ray.environment import build_driver_environment, create_scratch_directory
from orchestrator.worker.process_tree import kill_own_session
from tests.support import filter_alive

# Ray's defaults take 15 to 20 s to declare a killed node dead. Its port refuses each probe at once, while a
# node that is only slow still has 5 probes of 10 s each.
HEALTH_CHECK_VARIABLES = {"RAY_health_check_period_ms": "300", "RAY_health_check_initial_delay_ms": "1000"}


class MultiNodeCluster:
    def __init__(self, *, dashboard=False):
        scratch = create_scratch_directory()
        # The variables with which a command joins this cluster and binds only loopback.
        self.environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": str(scratch)}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "tests.execution.ray.multi_node_cluster",
                str(scratch),
                json.dumps(dashboard),
            ],
            cwd=Path(__file__).parents[3],
            env=build_driver_environment(is_private=True) | HEALTH_CHECK_VARIABLES | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address, self.dashboard = self._read_response()

    def add_node(self, cpus=1, gpus=0):
        """Return the node's raylet."""
        print(json.dumps({"num_cpus": cpus, "num_gpus": gpus}), file=self._process.stdin, flush=True)
        return psutil.Process(self._read_response())

    def _read_response(self):
        return json.loads(
            next(line for line in self._process.stdout if line.startswith("response ")).partition(" ")[2]
        )

    def close(self):
        self._process.communicate(timeout=30)


def kill_node(raylet):
    for process in filter_alive([raylet, *raylet.children(recursive=True)]):
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue


def _serve_requests(scratch, dashboard):
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    from orchestrator.execution.ray.local_cluster import OBJECT_STORE_BYTES, disable_cloud_lookups

    with disable_cloud_lookups(scratch, dashboard=dashboard), mock.patch.object(Node, "start_log_monitor"):
        cluster = Cluster()
        # The agent's usual port may be held by another test's Ray.
        node_options = {"object_store_memory": OBJECT_STORE_BYTES, "dashboard_agent_listen_port": 0}
        head = cluster.add_node(num_cpus=0, include_dashboard=dashboard, **node_options)
        print("response", json.dumps([cluster.address, head.webui_url]), flush=True)
        for line in sys.stdin:
            node = cluster.add_node(wait=False, **node_options, **json.loads(line))
            print("response", node.all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    try:
        _serve_requests(Path(sys.argv[1]), json.loads(sys.argv[2]))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    kill_own_session()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(0)
