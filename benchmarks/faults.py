"""Kills a run at random moments, and checks that its tables equal an uninterrupted run's.

    python -m benchmarks.faults --kills 100 --seed 0

Rounds rotate through the local executor, a private Ray and a Ray cluster of two nodes. Each round is one
study, killed several times and resumed with the same command and a random --slots.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from unittest import mock

import psutil

from tests.execution.ray.multi_node_cluster import MultiNodeCluster, kill_node
from tests.support import Project, filter_alive, wait_for_exit, wait_until

STUDY = {
    "epochs": 6,
    "config": {"sleep": 0.05},
    "space": {"x": {"low": -3.0, "high": 3.0}, "offset": [0.0, 0.1]},
    "arms": {"a": {}, "b": {"config": {"noise": 0.5}}, "c": {"reuse": "a", "config": {"noise": 0}}},
    "search": {"trials": 8, "parallel": 2},
    "select": {"top": 2, "seeds": 2},
    "final": {"seeds": 4},
    "report": {"baseline": "a"},
}
MODES = ("local", "ray", "cluster")
KILLS_PER_ROUND = 10
STARTUP_KILL_FRACTION = 0.2  # of the kills of a command that has just been started
MAX_STARTUP_SECONDS = {"local": 1, "ray": 6, "cluster": 6}


class KillRound:
    def __init__(
        self, project: Project, rng: random.Random, mode: str, cluster: MultiNodeCluster | None
    ) -> None:
        self.project, self.rng, self.mode, self.cluster = project, rng, mode, cluster
        self.raylets = [cluster.add_node(), cluster.add_node()] if cluster else []
        self.kill_counts: Counter[str] = Counter()
        self.max_survival_seconds = 0.0  # of any process, after its command was killed
        self.record_times: dict[str, float] = {}
        self._start_command()

    def _start_command(self) -> None:
        options = ["--address", self.cluster.address] if self.cluster else ["--executor", self.mode]
        self.command = self.project.start_run("--slots", self.rng.choice([1, 2, 2]), *options)
        self.start_time = time.time()

    def inject_kills(self, kill_count: int, total_call_count: int) -> None:
        target_types = ["command", "job", "fork_server", *(["node"] if self.cluster else [])]
        targets = [target_types[index % len(target_types)] for index in range(kill_count)]
        self.rng.shuffle(targets)
        call_counts = sorted(self.rng.sample(range(1, total_call_count - 4), kill_count))
        for target, call_count in zip(targets, call_counts, strict=True):
            is_starting = time.time() - self.start_time < 1
            if target == "command" and is_starting and self.rng.random() < STARTUP_KILL_FRACTION:
                time.sleep(self.rng.uniform(0, MAX_STARTUP_SECONDS[self.mode]))
            else:
                self._wait_for_calls(call_count)
            while self.command.poll() is None:
                self._note_records()
                with suppress(psutil.NoSuchProcess):  # the job has exited, so the next one is the target
                    getattr(self, f"_kill_{target}")()
                    self.kill_counts[target] += 1
                    break
                self._wait_for_calls(call_count)
        result = wait_for_exit(self.command)
        assert result.returncode == 0, result.stderr

    def _wait_for_calls(self, call_count: int) -> None:
        call_count = max(call_count, len(self.project.read_calls()) + 1)
        wait_until(lambda: self.command.poll() is not None or len(self.project.read_calls()) >= call_count)
        time.sleep(self.rng.choice([0, self.rng.uniform(0, 0.06)]))  # with 0, the job is probably writing

    def _note_records(self) -> None:
        for path in self.project.out.glob("records/*/*.json"):
            self.record_times.setdefault(f"{path.parent.name}/{path.stem}", time.time())

    def _get_latest_job(self) -> psutil.Process:
        return psutil.Process(self.project.read_calls()[-1]["pid"])

    def _kill_command(self) -> None:
        descendants = psutil.Process(self.command.pid).children(recursive=True)
        self.command.kill()
        kill_time = time.monotonic()
        wait_for_exit(self.command)
        wait_until(lambda: not filter_alive(descendants), timeout=10)
        self.max_survival_seconds = max(self.max_survival_seconds, time.monotonic() - kill_time)
        self._note_records()
        self._start_command()

    def _kill_job(self) -> None:
        self._get_latest_job().kill()

    def _kill_fork_server(self) -> None:
        psutil.Process(self.project.read_calls("train")[-1]["parent_pid"]).kill()

    def _kill_node(self) -> None:
        assert self.cluster
        ancestors = self._get_latest_job().parents()
        raylet = next((raylet for raylet in self.raylets if raylet in ancestors), self.raylets[0])
        kill_node(raylet)
        self.raylets.remove(raylet)
        self.raylets.append(self.cluster.add_node())

    def find_repeated_trials(self) -> set[str]:
        calls = self.project.read_calls()
        return {
            call["trial"]
            for call in calls
            if call["time"] > self.record_times.get(call["trial"], call["time"])
        }


def run_round(
    directory: Path, expected: Project, kill_count: int, rng: random.Random, *, mode: str
) -> KillRound:
    project = Project(directory).write_study(**STUDY)
    with (
        mock.patch.dict(os.environ, TOY_LOG=str(project.log)),  # a cluster's jobs inherit it from their node
        closing(MultiNodeCluster()) if mode == "cluster" else nullcontext() as cluster,
        mock.patch.dict(os.environ, cluster.environment if cluster else {}),
    ):
        kill_round = KillRound(project, rng, mode, cluster)
        try:
            kill_round.inject_kills(kill_count, len(expected.read_calls()))
        finally:
            kill_round.command.kill()
    assert kill_round.kill_counts, "the run ended before its first kill"
    assert project.read_tables() == expected.read_tables(), f"the tables in {directory} differ"
    assert not (repeated := kill_round.find_repeated_trials()), f"trained again: {repeated}"
    return kill_round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, root = random.Random(options.seed), Path(tempfile.mkdtemp(prefix="faults-"))
    expected = Project(root / "uninterrupted").write_study(**STUDY)
    assert expected.complete_run().returncode == 0
    kill_counts: Counter[str] = Counter()
    round_count, max_survival_seconds, repeated_epochs = 0, 0.0, 0
    while kill_counts.total() < options.kills:
        kill_count, mode = (
            min(KILLS_PER_ROUND, options.kills - kill_counts.total()),
            MODES[round_count % len(MODES)],
        )
        kill_round = run_round(root / f"round-{round_count}", expected, kill_count, rng, mode=mode)
        round_count += 1
        kill_counts += kill_round.kill_counts
        max_survival_seconds = max(max_survival_seconds, kill_round.max_survival_seconds)
        repeated_epochs += len(kill_round.project.read_calls("train")) - len(expected.read_calls("train"))
        print(f"round {round_count} ({mode}): {dict(kill_round.kill_counts)}, tables identical", flush=True)
    print(f"{kill_counts.total()} kills in {round_count} rounds: {dict(kill_counts)}")
    print(f"no finished trial was trained again; epochs trained twice: {repeated_epochs}")
    print(f"no process outlived its command by more than {max_survival_seconds:.1f} s")
    print(f"the runs are in {root}")


if __name__ == "__main__":
    main()
