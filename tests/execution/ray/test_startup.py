"""A slow or failing start of the private Ray."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import MINIMAL_TASK, filter_alive, wait_for_exit, wait_until

pytestmark = pytest.mark.ray
RAY_DEFAULT_TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def write_study(project):
    (project.path / "plain.py").write_text(MINIMAL_TASK)
    project.write_study(task="plain.py:Plain", final={"seeds": 1})


def find_descendant(process, name):
    for child in filter_alive(psutil.Process(process.pid).children(recursive=True)):
        with suppress(psutil.Error):
            if child.name() == name:
                return child
    return None


def test_crashed_start_is_retried_and_slow_raylet_is_waited_for(project):
    process = project.start_run()
    wait_until(lambda: find_descendant(process, "gcs_server")).kill()
    wait_until(lambda: "attempt 2 of 3" in process.stderr.readline())
    raylet = wait_until(lambda: find_descendant(process, "raylet"))
    raylet.suspend()
    time.sleep(1)  # until ray.init is waiting for it
    raylet.kill()
    warning = "Ray failed to start (its raylet process exited with status -9); attempt 3 of 3."
    wait_until(lambda: warning in process.stderr.readline())

    raylet = wait_until(lambda: find_descendant(process, "raylet"))
    raylet.suspend()
    time.sleep(RAY_DEFAULT_TIMEOUT_SECONDS + 3)
    raylet.resume()
    result = wait_for_exit(process)
    assert result.returncode == 0, result.stderr
    assert "still waiting" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("variable", "expected_log"),
    [("RAY_OVERRIDE_RESOURCES", "JSONDecodeError"), ("RAY_health_check_period_ms", "Fatal Python error")],
    ids=["exception", "native crash"],
)
def test_persistent_failure_is_one_sentence_with_the_log_path(project, monkeypatch, variable, expected_log):
    monkeypatch.setenv(variable, "invalid")
    result = wait_for_exit(project.start_run(), timeout=90)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    match = re.fullmatch(
        r"error: Ray failed to start \([^.]+\); "
        r"the same command resumes the run, and the logs are in (\S+)",
        result.stderr.splitlines()[-1],
    )
    assert match, result.stderr
    assert expected_log in Path(match[1], "driver.log").read_text()
