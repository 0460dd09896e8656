import gc
import os
import sys
from contextlib import closing

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from orchestrator.cli import app
from tests.server_template import ServerTemplates
from tests.support import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Idle OpenMP and OpenBLAS threads would otherwise spin on the cores that the other pytest worker needs.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
# At Ray's default of 15, an actor gets almost no CPU beside the other pytest worker, and its test waits.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# These test the fork server's own process, so each of their runs starts it as the product does.
SERVER_PROCESS_TESTS = (
    "tests/execution/test_local.py::test_fork_server",
    "tests/provenance/test_python_versions.py",
    "tests/provenance/test_versions.py",
    "tests/tasks/class_task/test_preloading.py",
    "tests/worker/test_child_processes.py",
    "tests/worker/test_isolation.py",
)


def pytest_collection_modifyitems(items):
    """The Ray tests are the longest. One worker runs them first, so that two clusters rarely compete."""
    items.sort(key=lambda item: not item.get_closest_marker("ray"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would traverse every library that a test module imports


@pytest.fixture(autouse=True)
def select_page(request, monkeypatch):
    """Only tests that are marked `page` write report.html, since plotting takes longer than most runs."""
    monkeypatch.setattr(Project, "writes_page", bool(request.node.get_closest_marker("page")))


@pytest.fixture(autouse=True)
def select_local_executor(request, monkeypatch):
    """Only tests that are marked `ray` use the default executor."""
    if request.node.get_closest_marker("ray"):
        monkeypatch.delenv("ORCHESTRATOR_EXECUTOR", raising=False)
    else:
        monkeypatch.setenv("ORCHESTRATOR_EXECUTOR", "local")


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("TOY_LOG", str(project.log))
    return project


@pytest.fixture(scope="session")
def server_templates():
    with closing(ServerTemplates()) as templates:
        yield templates


@pytest.fixture
def invoke_cli(project, server_templates, request, monkeypatch):
    """Run the command line in this process, and check its exit status."""
    monkeypatch.setattr("orchestrator.cli._interrupt_on_signals", lambda: None)
    if not project.writes_page:
        monkeypatch.setattr("orchestrator.report.html.write_html_report", lambda *_: None)
    if sys.platform == "linux" and not request.node.nodeid.startswith(SERVER_PROCESS_TESTS):
        for module in ("worker.fork_client", "commands.comparison_hooks"):
            monkeypatch.setattr(f"orchestrator.{module}.subprocess", server_templates)

    def invoke(*arguments, exit_status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_status, result.output
        return result

    return invoke


@pytest.fixture
def run_study(invoke_cli):
    return lambda *options, exit_status=0: invoke_cli("run", "study.yaml", *options, exit_status=exit_status)


@pytest.fixture(scope="session")
def uninterrupted_projects():
    return {}


@pytest.fixture
def run_uninterrupted(invoke_cli, uninterrupted_projects, tmp_path_factory):
    """Run a study to completion in a second project, on the local executor and without its sleeps.

    Tests with equal studies share that project, so they must not modify it.
    """

    def run_in_second_project(study):
        if repr(study) in uninterrupted_projects:
            return uninterrupted_projects[repr(study)]
        project = Project(tmp_path_factory.mktemp("uninterrupted")).write_study(**study)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TOY_LOG", str(project.log))
            options = ["--out", project.out, "--executor", "local", "--set", "config.sleep=0"]
            invoke_cli("run", project.path / "study.yaml", *options)
        uninterrupted_projects[repr(study)] = project
        return project

    return run_in_second_project
