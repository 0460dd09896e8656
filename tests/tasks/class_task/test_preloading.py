"""Importing libraries in the fork server does not change what a task computes."""

import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.study.loader import load_study
from orchestrator.tasks.class_task.preloading import DYNAMO_STATEMENT
from orchestrator.tasks.registry import get_adapter
from tests.support import BASE_STUDY, MINIMAL_TASK

LIBRARY = """
import os
LEVEL = int(os.environ.get("FAKE_LEVEL", 0))
IMPORT_PID = os.getpid()
"""
LIBRARIES = {
    "fake_first": LIBRARY,
    "fake_second": LIBRARY,
    "fake_threaded": f"{LIBRARY}import threading\nSTOP = threading.Event()\n"
    "THREAD = threading.Thread(target=STOP.wait, daemon=True)\nTHREAD.start()",
    "fake_sampling": "import random\nSAMPLE = random.random()",
    "fake_parallel": f"{LIBRARY}import torch\nTABLE = torch.ones(1_000_000).exp()",
    "fake_dependent": "from fake_first import LEVEL",
}
HELPERS = {
    "literal_setup": "import os\nos.environ['FAKE_LEVEL'] = '3'",
    "computed_setup": "import os\nos.environ['FAKE_LEVEL'] = str(3)",
    "setup_functions": "import os\ndef configure(): os.environ['FAKE_LEVEL'] = '3'",
    "layers": "import fake_second",
}
ASSIGNMENT = "os.environ['FAKE_LEVEL'] = '3'"


@pytest.fixture(autouse=True)
def install_libraries(project, tmp_path, monkeypatch):
    (site_packages := tmp_path / "site-packages").mkdir()
    for directory, sources in ((site_packages, LIBRARIES), (project.path, HELPERS)):
        for name, source in sources.items():
            (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(site_packages)
    monkeypatch.setenv("PYTHONPATH", str(site_packages))
    with mock.patch.dict(os.environ):  # the command imports the task, and its libraries, into this process
        yield
    for name in LIBRARIES:
        if stop_event := getattr(sys.modules.pop(name, None), "STOP", None):
            stop_event.set()


def list_statements(source):
    """Omit the statements that most cases share."""
    Path("task.py").write_text(f"import os\n{source}\n{MINIMAL_TASK}")
    loaded = load_study(BASE_STUDY | {"task": "task.py:Plain"})
    statements = get_adapter(loaded.study.task).inspect_task(loaded).code.preload_statements
    omitted = ("import os", DYNAMO_STATEMENT)
    return [statement.removeprefix("import os; ") for statement in statements if statement not in omitted]


def run_task(project, run_study, source, metrics, **keys):
    """Run a task whose `evaluate` returns the expression `metrics`, and return the rows of final.csv."""
    task = MINIMAL_TASK.replace('{"loss": 1}', f"{{'loss': 1}} | {metrics}")
    Path("task.py").write_text(f"import os\n{source}\n{task}")
    project.write_study(**{"task": "task.py:Plain", "final": {"seeds": 2}} | keys)
    run_study()
    return project.read_rows("final")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import fake_second, fake_first as f, fake_second", ["import fake_second", "import fake_first"]),
        ("from fake_first import LEVEL as level", ["from fake_first import LEVEL"]),
        ("import layers, fake_first", ["import fake_second", "import fake_first"]),
        ("try:\n    import fake_first\nexcept ImportError:\n    import fake_second", ["import fake_first"]),
        ("try:\n    import absent\nexcept ImportError:\n    import fake_second", []),
        ("if os.sep:\n    import fake_first, layers", []),
        ("def build():\n    import fake_first, layers", []),
        ("def build():\n    import torch.nn", ["import torch"]),
        ("class Base:\n    def figures(self, directory):\n        import torch", ["import torch"]),
        (f"def build():\n    {ASSIGNMENT}\n    import torch", []),
        ("def build():\n    import literal_setup, torch", []),
        (f"if __name__ == '__main__':\n    {ASSIGNMENT}\nimport fake_first", ["import fake_first"]),
        (
            f"import fake_first\n{ASSIGNMENT}\nimport fake_second",
            ["import fake_first", ASSIGNMENT, "import fake_second"],
        ),
        ("print(end='')\nlevel = len('abc')\nimport fake_first", ["import fake_first"]),
        ("os.getcwd()\nimport fake_first, torch", ["import torch"]),
        ("import literal_setup, fake_first", [ASSIGNMENT, "import fake_first"]),
        (
            "x = os.environ['PATH'], os.environ.get('A'), 'A' in os.environ\nimport fake_first",
            ["import fake_first"],
        ),
        (f"previous = os.getenv('FAKE_LEVEL')\n{ASSIGNMENT}\nimport fake_first", []),
        (f"if os.sep:\n    import fake_first\n{ASSIGNMENT}", []),
    ],
)
def test_statements_follow_unconditional_library_imports(source, expected):
    assert list_statements(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "os.environ['FAKE_LEVEL'] = str(3)",
        "os.environ['PATH'] += ':.'",
        "os.environ.update(FAKE_LEVEL='3')",
        "os.environ.pop('FAKE_LEVEL', None)",
        "os.environ |= {'FAKE_LEVEL': '3'}",
        f"if os.sep:\n    {ASSIGNMENT}",
        "variables = os.environ\nvariables['FAKE_LEVEL'] = '3'",
        f"class Settings:\n    {ASSIGNMENT}",
        f"class Settings:\n    def __init__(self): {ASSIGNMENT}\nSettings()",
        f"def outer(): inner()\ndef inner(): {ASSIGNMENT}\nouter()",
        "def configure():\n    import literal_setup\nconfigure()",
        "import computed_setup",
        "import setup_functions\nsetup_functions.configure()",
        "from setup_functions import configure as apply\napply()",
        "fake_first.os.getcwd()",
        "fake_first.LEVEL = 3",
    ],
)
def test_statements_end_at_side_effect_that_cannot_be_replayed(source):
    assert list_statements(f"import fake_first\n{source}\nimport fake_second") == ["import fake_first"]


@pytest.mark.parametrize(
    ("source", "is_preloaded"),
    [
        (ASSIGNMENT, True),
        ("os.environ['FAKE_LEVEL'] = str(1 + 2)", False),
        ("from setup_functions import configure\nconfigure()", False),
        ("import literal_setup", True),
        ("import computed_setup", False),
    ],
    ids=["literal", "computed", "function", "module with literal", "module with computed"],
)
def test_library_sees_same_environment_as_under_plain_python(project, run_study, source, is_preloaded):
    source = f"import fake_first\n{source}\nimport fake_second"
    script = f"import os\n{source}\nprint(float(fake_first.LEVEL), float(fake_second.LEVEL))"
    expected = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    metrics = (
        "dict(first=fake_first.LEVEL, second=fake_second.LEVEL, "
        "preloaded=int(fake_second.IMPORT_PID == os.getppid()))"
    )
    rows = run_task(project, run_study, source, metrics)
    assert [[row["first"], row["second"]] for row in rows] == [expected] * 2 == [["0.0", "3.0"]] * 2
    assert [float(row["preloaded"]) for row in rows] == [is_preloaded] * 2


def test_fork_server_runs_no_user_code(project, run_study):
    log_pid = "import os\nwith open('pids.txt', 'a') as file: print(os.getpid(), file=file)\n"
    Path("layers.py").write_text(f"{log_pid}import fake_first")
    metrics = "dict(job=os.getpid(), server=os.getppid(), importer=layers.fake_first.IMPORT_PID)"
    rows = run_task(project, run_study, f"{log_pid}import layers", metrics)
    assert all(row["importer"] == row["server"] for row in rows)
    job_pids = {int(float(row["job"])) for row in rows}
    assert set(map(int, Path("pids.txt").read_text().split())) == {os.getpid(), *job_pids}


def test_library_imported_by_one_arm_is_absent_from_other_arms(project, run_study):
    source = """
import sys
def is_imported(config):
    if config.get("uses_library"):
        import fake_first
    return "fake_first" in sys.modules
"""
    arms = {"with": {"config": {"uses_library": True}}, "without": {}}
    rows = run_task(project, run_study, source, "dict(imported=int(is_imported(self.config)))", arms=arms)
    assert [row["imported"] for row in rows] == ["1.0", "1.0", "0.0", "0.0"]


def test_library_that_starts_thread_is_imported_by_each_job(project, run_study):
    metrics = (
        "dict(preloaded=int(fake_first.IMPORT_PID == os.getppid()), "
        "in_job=int(fake_threaded.IMPORT_PID == os.getpid()), alive=int(fake_threaded.THREAD.is_alive()))"
    )
    rows = run_task(project, run_study, "import fake_first, fake_threaded", metrics)
    assert [(row["preloaded"], row["in_job"], row["alive"]) for row in rows] == [("1.0",) * 3] * 2


@pytest.mark.parametrize(("source", "seed"), [("import random", 0), ("import random\nrandom.seed(42)", 42)])
def test_library_that_draws_on_import_gets_same_numbers_as_without_preloading(
    project, run_study, source, seed
):
    rows = run_task(
        project, run_study, f"{source}\nimport fake_sampling", "dict(sample=fake_sampling.SAMPLE)"
    )
    assert [float(row["sample"]) for row in rows] == [random.Random(seed).random()] * 2


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_openmp_pool_started_on_import_does_not_deadlock_jobs(project, run_study):
    metrics = (
        "dict(mean=(fake_parallel.TABLE * 2).mean(), "
        "preloaded=int(fake_parallel.IMPORT_PID == os.getppid()), "
        "threads=fake_parallel.torch.get_num_threads(), dynamo=int('torch._dynamo' in os.sys.modules))"
    )
    rows = run_task(project, run_study, "import fake_parallel", metrics, resources={"cpu": 2}, timeout=20)
    assert [float(row["mean"]) for row in rows] == pytest.approx([2 * 2.718282] * 2)
    assert [(row["preloaded"], row["threads"], row["dynamo"]) for row in rows] == [("1.0", "2.0", "1.0")] * 2


def test_dynamo_is_not_preloaded_if_task_may_set_its_variables():
    Path("task.py").write_text(f"import os\nos.environ.update(TORCH_COMPILE_DISABLE='1')\n{MINIMAL_TASK}")
    loaded = load_study(BASE_STUDY | {"task": "task.py:Plain"})
    assert get_adapter(loaded.study.task).inspect_task(loaded).code.preload_statements == []


def test_local_module_shadows_installed_module(project, run_study):
    Path("fake_first.py").write_text("LEVEL = 9")
    metrics = "dict(direct=fake_first.LEVEL, indirect=fake_dependent.LEVEL)"
    rows = run_task(project, run_study, "import fake_dependent, fake_first", metrics)
    assert [(row["direct"], row["indirect"]) for row in rows] == [("9.0", "9.0")] * 2
