import psutil
import pytest

import orchestrator
from tests.support import filter_alive


def test_run_stops_at_max_time_and_resumes_to_same_tables(project, run_study, run_uninterrupted):
    study = {"epochs": 3, "final": {"seeds": 2}}
    expected = run_uninterrupted(study)
    (project.path / "task.py").write_text(
        "import os, time\nfrom toy import Toy\n"
        "class Task(Toy):\n"
        "    def inject_fault(self): time.sleep(600 * (self.epoch == 2 and 'BLOCK' in os.environ))\n"
    )
    project.write_study(**study, task="task.py:Task")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BLOCK", "1")
        result = run_study("--max-time", "4s", exit_status=1)
    assert "Stopped at --max-time" in result.stderr and "2 not finished" in result.stdout
    job_ids = {call["pid"] for call in project.read_calls()}
    assert not filter_alive(psutil.Process(pid) for pid in job_ids if psutil.pid_exists(pid))
    run_study("--max-time", "1h")
    assert project.read_tables() == expected.read_tables()
    assert [call["epoch"] for call in project.read_calls("train")].count(1) == 2


@pytest.mark.parametrize("max_time", ["soon", "08:00:00", "0", -1, True])
def test_invalid_max_time_is_rejected(project, max_time):
    with pytest.raises(orchestrator.InputError, match="--max-time: expected a"):
        orchestrator.run("study.yaml", max_time=max_time)
