"""The command on a real cluster of several nodes."""

import os
import random
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.faults import STUDY, run_round
from tests.execution.concurrency import count_max_concurrency
from tests.execution.ray.multi_node_cluster import MultiNodeCluster, kill_node
from tests.support import SEARCH_STUDY, wait_for_exit, wait_until

pytestmark = pytest.mark.ray


@pytest.fixture
def cluster():
    with closing(MultiNodeCluster()) as cluster, mock.patch.dict(os.environ, cluster.environment):
        yield cluster


def list_node_calls(project, raylet):
    calls = project.read_calls("train")
    pids = calls and {child.pid for child in raylet.children(recursive=True)}
    return [call for call in calls if call["parent_pid"] in pids]


def test_trial_resumes_from_checkpoint_if_its_node_dies(project, cluster, run_uninterrupted):
    study = SEARCH_STUDY | {
        "config": {"sleep": 0.2},
        "arms": {"a": {}, "b": {}},
        "search": {"trials": 8, "parallel": 3},
    }
    failing_node, _ = cluster.add_node(), cluster.add_node()
    # The final runs wait for the new node, so that the study cannot end before that node has started.
    (project.path / "gated.py").write_text(
        "import os, time, toy\n"
        "class Toy(toy.Toy):\n"
        "    def evaluate(self, split):\n"
        "        while split == 'test' and not os.path.exists('joined'):\n"
        "            time.sleep(0.05)\n"
        "        return super().evaluate(split)\n"
    )
    process = project.write_study(**study, task="gated.py:Toy").start_run("--address", cluster.address)
    interrupted = wait_until(
        lambda: [call for call in list_node_calls(project, failing_node) if call["epoch"] == 3]
    )[0]
    kill_node(failing_node)
    new_node = cluster.add_node()
    wait_until(lambda: list_node_calls(project, new_node))
    (project.path / "joined").touch()
    result = wait_for_exit(process)
    assert result.returncode == 0, result.stderr
    epochs = [call["epoch"] for call in project.read_calls("train") if call["trial"] == interrupted["trial"]]
    assert epochs.count(1) == epochs.count(2) == 1  # it resumed from its checkpoint

    assert project.read_tables() == run_uninterrupted(study).read_tables()


def test_random_kills_change_no_table_and_repeat_no_trial(tmp_path, run_uninterrupted):
    result = run_round(tmp_path / "round", run_uninterrupted(STUDY), 4, random.Random(0), mode="cluster")
    assert set(result.kill_counts) == {"command", "job", "fork_server", "node"}
    assert result.max_survival_seconds < 5


def test_simulated_gpu_is_shared_or_reserved_whole(project, cluster):
    cluster.add_node(cpus=4, gpus=1)
    # Each job waits until both have started, however long the second actor takes.
    (project.path / "paired.py").write_text(
        "import pathlib, time, toy\n"
        "class Toy(toy.Toy):\n"
        "    def evaluate(self, split):\n"
        "        pathlib.Path(f'started-{self.context.seed}').touch()\n"
        "        while len(list(pathlib.Path().glob('started-*'))) < 2:\n"
        "            time.sleep(0.05)\n"
        "        return super().evaluate(split)\n"
    )
    project.write_study(task="paired.py:Toy", epochs=2, config={"sleep": 0.1}, final={"seeds": 2})

    packed = project.complete_run("--address", cluster.address)
    assert packed.returncode == 0 and "1 GPU, 2 slots" in packed.stderr
    assert {call["gpus"] for call in project.read_calls("train")} == {"0"} and count_max_concurrency(
        project.read_calls("train")
    ) == 2

    project.log.unlink()
    whole = project.complete_run(
        "--address", cluster.address, "--fresh", "--set", "resources.gpu=1", "--set", "epochs=10"
    )
    assert whole.returncode == 0 and count_max_concurrency(project.read_calls("train")) == 1

    impossible = project.complete_run("--address", cluster.address, "--fresh", "--set", "resources.gpu=2")
    assert impossible.returncode == 2
    assert "needs 1 CPU and 2 GPU, but a node here has at most 4 CPU and 1 GPU" in impossible.stderr


class TestClusterWithOneWorkerNode:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with mock.patch.dict(os.environ):
            os.environ.pop("ORCHESTRATOR_EXECUTOR", None)  # a submitted job would inherit it
            with closing(MultiNodeCluster(dashboard=True)) as cluster:
                os.environ.update(cluster.environment)
                cluster.add_node()
                yield cluster

    def test_node_without_access_to_run_directory_exits_2(self, project, cluster):
        private_mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs runs && exec "$@"', "-"]
        (project.path / "runs").mkdir()
        if subprocess.call([*private_mount, "true"], stderr=subprocess.DEVNULL):
            pytest.skip("needs a mount namespace")
        result = project.write_study().complete_run("--address", cluster.address, prefix=private_mount)
        assert result.returncode == 2 and "cannot access the run directory" in result.stderr
        assert not project.read_calls()

    def test_submitted_job_joins_cluster_and_imports_local_module(self, project, cluster, tmp_path):
        project.write_study(task="custom.py:Custom", final={"seeds": 2})
        (project.path / "custom.py").write_text("from toy import Toy\n\nclass Custom(Toy):\n    pass\n")
        out = tmp_path / "shared" / "run"
        submit = [
            Path(sys.executable).with_name("ray"),
            "job",
            "submit",
            "--address",
            f"http://{cluster.dashboard}",
        ]
        command = [sys.executable, "-m", "orchestrator", "run", "study.yaml", "--out", out]
        allocator = '{"env_vars": {"MALLOC_TRIM_THRESHOLD_": "1000000"}}'
        environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "no_proxy": "127.0.0.1"}
        result = subprocess.run(
            [*submit, "--working-dir", ".", "--runtime-env-json", allocator, "--", *command],
            env=environment,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert "1 CPU, 0 GPUs, 1 slot" in result.stdout  # the cluster's node, not a private Ray
        assert len((out / "final.csv").read_text().splitlines()) == 3


def test_unreachable_address_exits_2(project):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        result = project.write_study().complete_run(
            "--address", f"127.0.0.1:{closed_socket.getsockname()[1]}"
        )
    assert result.returncode == 2 and "cannot join a Ray cluster there" in result.stderr
