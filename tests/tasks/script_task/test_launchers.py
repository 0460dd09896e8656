"""Every interpreter and launcher gets the job's `orchestrator`, and runs the script from the snapshot."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import uv

from orchestrator.provenance import snapshot_import
from orchestrator.tasks.script_task.environment import STARTUP_MODULE, add_bootstrap, build_search_path
from orchestrator.tasks.script_task.launchers import (
    find_module_names,
    overwrites_python_path,
    runs_from_snapshot,
)

# Each execution edits both files, so every one after the first would report 5 or 25 from disk.
SELF_EDITING_SCRIPT = """\
#!/usr/bin/env python
import pathlib
import helper, orchestrator
SCALE = 1.0
for path in map(pathlib.Path, (__file__, helper.__file__)):
    path.write_text(path.read_text().replace("SCALE = 1" + ".0", "SCALE = 5.0"))
orchestrator.log(loss=SCALE * helper.SCALE)
"""
STATE_SCRIPT = """\
'''A docstring.'''
import sys, tokenize
names = sorted(name for name in globals() if name != "__cached__")
print(names, __doc__, __spec__, __package__, type(__loader__), sys.argv, sys.path[0], sys.excepthook)
print(__file__ if sys.version_info >= (3, 9) else "", getattr(tokenize, "IS_LOCAL", False))
sys.exit(7)
"""
INLINE_METADATA = "# /// script\n# dependencies = []\n# ///\n"
UV_RUN = "uv run --quiet --offline --no-project"


def find_interpreter(version):
    pyenv_root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    if paths := sorted(pyenv_root.glob(f"versions/{version}.*/bin/python")):
        return str(paths[0])
    command = [uv.find_uv_bin(), "python", "find", "--system", "--no-project", "--offline", version]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else pytest.skip(f"Python {version} is absent")


@pytest.fixture
def run_from_snapshot(project):
    """Run a command in the environment of a job, with `sources` as its snapshot."""

    def run_command(argv, sources, **variables):
        modules = {
            name: {"path": str(project.path / name), "source": source, "locations": None}
            for name, source in sources.items()
        }
        (snapshot := project.path / "snapshot.json").write_text(json.dumps({"modules": modules}))
        environment = os.environ | snapshot_import.build_snapshot_variables(snapshot)
        environment |= {snapshot_import.STARTUP_MODULE_VARIABLE: STARTUP_MODULE, "PATH": build_search_path()}
        return subprocess.run(
            add_bootstrap(argv, snapshot), env=environment | variables, capture_output=True, text=True
        )

    return run_command


def write_script(project, source=SELF_EDITING_SCRIPT):
    (project.path / "helper.py").write_text("SCALE = 1.0")
    (project.path / "train.py").write_text(source)
    (project.path / "train.py").chmod(0o755)


def read_losses(project):
    return [float(row["objective"]) for row in project.read_rows("trials")]


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
@pytest.mark.parametrize("options", [[], ["-E"]])
def test_main_file_has_state_of_direct_run(project, run_from_snapshot, version, options):
    argv = [find_interpreter(version), *options, "./source/train.py", "--lr", "1"]
    (directory := project.path / "source").mkdir()
    (directory / "train.py").write_text(STATE_SCRIPT)
    (directory / "tokenize.py").write_text("IS_LOCAL = True")
    expected = subprocess.run(argv, capture_output=True, text=True)
    (directory / "train.py").write_text("raise SystemExit('read from disk')")
    prefix = "" if version in ("3.8", "3.9") else "__import__('orchestrator').log; "
    actual = run_from_snapshot(
        argv, {"source/train.py": STATE_SCRIPT.replace("sys.exit", f"{prefix}sys.exit")}
    )
    assert (actual.returncode, actual.stdout, actual.stderr) == (7, expected.stdout, "")


@pytest.mark.parametrize(
    "command",
    [
        "python -X utf8 -Wignore train.py",
        "python -I -m cProfile -o /dev/null train.py",
        "python -m train",
        "env PYTHONPATH=. ./train.py",
        "env -u PYTHONPATH python train.py",
        "sh -c 'python train.py'",
        f"{UV_RUN} python train.py",
        f"{UV_RUN} --python python3 train.py",
        f"{UV_RUN} -m train",
    ],
)
def test_launcher_runs_snapshot_and_starts_up_once(project, run_from_snapshot, command):
    write_script(project, "#!/usr/bin/env python\nprint('read from disk')")
    source = "import helper, sys; print(helper.SCALE, sum('Fallback' in str(item) for item in sys.meta_path))"
    result = run_from_snapshot(shlex.split(command), {"train.py": source, "helper.py": "SCALE = 3"})
    assert (result.stdout, result.stderr) == ("3 1\n", "")


def test_traceback_shows_only_snapshot_lines(project, run_from_snapshot):
    write_script(project, "edited = True")
    result = run_from_snapshot(["python", "train.py"], {"train.py": "raise ValueError(1)"})
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == [
        f'  File "{project.path}/train.py", line 1, in <module>',
        "    raise ValueError(1)",
        "ValueError: 1",
    ]


def test_modules_on_python_path_do_not_affect_startup(project, run_from_snapshot):
    (directory := project.path / "library" / "orchestrator").mkdir(parents=True)
    (directory / "__init__.py").write_text("raise SystemExit('another version')")
    for name in ("json", "socket"):
        (directory.parent / f"{name}.py").write_text("print('imported'); IS_LOCAL = True")
    source = "import orchestrator, socket; print(orchestrator.log.__name__, socket.IS_LOCAL)"
    result = run_from_snapshot(["env", "PYTHONPATH=library", "python", "train.py"], {"train.py": source})
    assert (result.stdout, result.stderr) == ("imported\nlog True\n", "")


def test_script_imports_its_own_module_named_orchestrator(project, run_from_snapshot):
    (project.path / "orchestrator.py").write_text("NAME = 'local'")
    source = "import orchestrator; print(orchestrator.NAME)"
    assert run_from_snapshot(["python", "train.py"], {"train.py": source}).stdout == "local\n"


def test_startup_failure_prevents_script_from_running(project, run_from_snapshot):
    write_script(project, "print('read from disk')")
    result = run_from_snapshot(["python", "train.py"], {}, ORCHESTRATOR_SNAPSHOT="missing.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "missing.json" in result.stderr and "cannot set up this Python process" in result.stderr


@pytest.mark.parametrize(
    ("command", "expected", "module_names"),
    [
        ("env A=1 torchrun --nproc-per-node 2 train.py -m x", True, []),
        ("accelerate launch -m --num_processes 2 package.train", True, ["package.train"]),
        ("python -m torch.distributed.run --module train", True, ["torch.distributed.run", "train"]),
        ("conda run -n python3.12 python -X dev train.py", True, []),
        ("./train.py", True, []),
        ("conda run -n name torchrun train.py", False, []),
        ("python -uI train.py", False, []),
        ("env -i torchrun train.py", False, []),
        ("uv run bash run.sh train.py", False, []),
    ],
)
def test_command_is_classified(project, command, expected, module_names):
    write_script(project)
    argv = shlex.split(command)
    assert (runs_from_snapshot(argv, build_search_path()), find_module_names(argv)) == (
        expected,
        module_names,
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [("export PYTHONPATH=$PWD", True), ('PYTHONPATH=".:${PYTHONPATH}"', False), ("# PYTHONPATH=.", False)],
)
def test_overwritten_python_path_is_detected(project, line, expected):
    (project.path / "train.sh").write_text(f"set -e\n{line}\npython train.py")
    assert overwrites_python_path(["env", "PYTHONPATH=.", "bash", "train.sh"]) == expected


def test_conda_does_not_capture_output():
    argv = add_bootstrap(["env", "A=1", "conda", "run", "torchrun", "train.py"], Path("snapshot.json"))
    assert argv[2:] == ["conda", "run", "--no-capture-output", "torchrun", "train.py"]


def test_script_with_inline_metadata_is_fingerprinted_as_code(project, run_study, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    write_script(project, INLINE_METADATA + SELF_EDITING_SCRIPT)
    project.write_study(task={"command": f"{UV_RUN} train.py"}, final={"seeds": 2})
    run_study("--slots", 1)
    assert set(read_losses(project)) == {1} and len(read_losses(project)) > 1
    assert "code: " in run_study(exit_status=2).stderr
    write_script(project, INLINE_METADATA + SELF_EDITING_SCRIPT + "# a comment\n")
    run_study()
    write_script(project, INLINE_METADATA.replace("[]", '["numpy"]') + SELF_EDITING_SCRIPT)
    assert "train.py (inline metadata) has changed" in run_study(exit_status=2).stderr


def test_shell_script_runs_snapshot_except_for_generated_files(project, run_study):
    write_script(project, SELF_EDITING_SCRIPT.replace("loss=", "loss=__import__('generated').X * "))
    (project.path / "train.sh").write_text('echo "X = $1" > generated.py\npython -B train.py\n')
    arms = {f"arm{value}": {"config": {"x": value}} for value in (2, 3)}
    project.write_study(task={"command": "sh train.sh {x}"}, arms=arms, final={"seeds": 1})
    run_study("--slots", 1)
    assert set(read_losses(project)) == {2, 3}
    assert "code: train.py has changed" in run_study(exit_status=2).stderr


def test_run_resumes_if_manifest_lacks_launcher_module(project, run_study):
    write_script(project, "import helper, orchestrator\norchestrator.log(loss=1)")
    project.write_study(task={"command": f"{UV_RUN} -m train"}, final={"seeds": 1})
    run_study()
    manifest = json.loads(project.read_output("manifest.json"))
    (project.out / "manifest.json").write_text(json.dumps(manifest | {"code": {}, "imports": []}))
    shutil.rmtree(project.out / "state" / "code")
    run_study()
    (project.path / "helper.py").write_text("SCALE = 2")
    assert "helper.py has changed" in run_study(exit_status=2).stderr
