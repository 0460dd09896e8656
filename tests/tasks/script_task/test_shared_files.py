"""Training runs that share files. Their processes run one at a time, so that each order is deterministic."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import orchestrator
from orchestrator.base.task_types import Context
from orchestrator.tasks.script_task import file_history
from orchestrator.tasks.script_task.runtime import channel
from orchestrator.tasks.script_task.shared_files import FileAccessLog
from orchestrator.tasks.trainable import FatalTaskError, TrialError

# Runs each request in a forked process, which is much faster than starting an interpreter.
FORK_SERVER = """
import json, os, shutil, sys
from orchestrator.tasks.script_task.runtime.file_hooks import install_hooks
def save(path, content=None, mode="w"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode) as file:
        file.write(content or name)
def load(path):
    with open(path) as file:
        return file.read()
def update(path):
    save(path, (load(path) if os.path.exists(path) else "") + name)
for line in sys.stdin:
    code, name, output, working_directory, environment = json.loads(line)
    if not os.fork():
        os.chdir(working_directory)
        os.environ.update(environment)
        install_hooks()
        exec(code)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


class TrainingRun:
    def __init__(self, name, run_directory, fork_server):
        self._fork_server = fork_server
        self.name, self.output_directory = name, run_directory / "trials" / name
        self.output_directory.mkdir(parents=True, exist_ok=True)
        context = Context(0, "cpu", 1, 1, "loss", self.output_directory, run_directory / "cache")
        self.log = FileAccessLog(run_directory / "file-access", f"arm/{name}", context)

    def start_command(self, *arguments, is_test=False):
        if not is_test:
            self.log.clear()
        settings = {"files": self.log.start_command(["program", *arguments], is_test=is_test)}
        (self.output_directory / channel.SETTINGS_FILE).write_text(json.dumps(settings))
        return self

    def run_process(self, code):
        output = str(self.output_directory)
        request = [code, self.name, output, str(Path.cwd()), {channel.CHANNEL_VARIABLE: output}]
        print(json.dumps(request), file=self._fork_server.stdin, flush=True)
        assert self._fork_server.stdout.readline() == "0\n"
        return self

    def run_training(self, code):
        self.start_command().run_process(code).log.finish_command()

    def run_test(self, code="", *arguments):
        self.start_command(*arguments, is_test=True)
        if code:
            self.run_process(code)
        self.log.finish_command()


@pytest.fixture(scope="module")
def fork_server():
    argv, project_root = [sys.executable, "-c", FORK_SERVER], Path(orchestrator.__file__).parents[1]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=project_root, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def create_run(tmp_path, monkeypatch, fork_server):
    (working_directory := tmp_path / ".cache" / "project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(working_directory)
    return lambda name: TrainingRun(name, working_directory / "runs", fork_server)


def run_interleaved(create_run, save_code, load_code):
    first = create_run("a").start_command().run_process(save_code)
    create_run("b").run_training(save_code)
    first.run_process(load_code).log.finish_command()


def write_without_hooks(path, content):
    time.sleep(2 * file_history.FILE_CLOCK_LAG_SECONDS)
    Path(path).write_text(content)
    time.sleep(2 * file_history.FILE_CLOCK_LAG_SECONDS)


@pytest.mark.parametrize(
    ("save_code", "load_code", "expected_message"),
    [
        (
            "save('scaler.txt')",
            "load('./scaler.txt')",
            "arm/a loaded scaler.txt after it was overwritten by arm/b",
        ),
        ("save(name); os.replace(name, 'best.json')", "load('best.json')", "best.json"),
        (
            "save(name); shutil.copy(name, 'runs/cache.pt')",
            "shutil.copy('runs/cache.pt', output)",
            "cache.pt",
        ),
        ("save('../../best.pt')", "shutil.move('../../best.pt', output)", "/best.pt"),
        ("save('last.pt')", "shutil.copy('last.pt', 'a.pt'); load('a.pt')", "last.pt"),
        ("save('model.bin', 'x' * 700_001 + name + 'x' * 900_000)", "load('model.bin')", "model.bin"),
        (
            "shutil.rmtree('out', True); save('tmp/model.pt'); os.rename('tmp', 'out')",
            "load('out/model.pt')",
            "out/model.pt",
        ),
        (
            "os.symlink(output, name); os.replace(name, 'latest'); save(output + '/best.pt')",
            "load('latest/best.pt')",
            "loaded latest after",
        ),
        (
            "save('1.pkl') if name == 'a' else os.remove('1.pkl')",
            "try: load('1.pkl')\nexcept OSError: pass",
            "1.pkl after it was deleted by arm/b",
        ),
        (
            "save('outputs/2020-01-02/03-04-05/best.pt')",
            "load('outputs/2020-01-02/03-04-05/best.pt')",
            "start time. With Hydra, add hydra.run.dir={folder}",
        ),
    ],
)
def test_load_of_overwritten_file_is_fatal(create_run, save_code, load_code, expected_message):
    with pytest.raises(FatalTaskError, match=expected_message):
        run_interleaved(create_run, save_code, load_code)


@pytest.mark.parametrize(
    ("save_code", "load_code"),
    [
        ("save(output + '/best.pt')", "load(output + '/best.pt')"),
        ("save('model.pt')", "shutil.copy('model.pt', 'model_best.pt')"),
        ("os.path.exists('model.pt') and os.rename('model.pt', 'model.pt.old'); save('model.pt')", "pass"),
        ("save('all.txt', mode='a'); save('train.log')", "load('all.txt'); load('train.log')"),
        ("update('results.json'); update('results.pkl')", "load('results.json'); update('results.pkl')"),
        ("save('gpu.lock'); save('mlruns/0/meta.yaml')", "load('gpu.lock'); load('mlruns/0/meta.yaml')"),
        ("save('vocabulary.pkl', 'words')", "load('vocabulary.pkl')"),
        ("os.path.exists('model.pt') or save('model.pt'); load('model.pt')", "load('model.pt')"),
        ("save('data.npy', 'rows' * (1 if name == 'a' else 2))", "load('data.npy')"),
        ("save('0.pt' if name == 'a' else '1.pt')", "load('0.pt'); load('1.pt')"),
        (
            "import zipfile\nwith zipfile.ZipFile('data.pt', 'w') as file: file.writestr(name, 'rows')",
            "open('data.pt').close()",
        ),
    ],
)
def test_harmless_sharing_is_accepted(create_run, save_code, load_code):
    run_interleaved(create_run, save_code, load_code)


def test_library_cache_is_ignored(create_run, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    run_interleaved(create_run, "save('../../kernels/a.bin')", "load('../../kernels/a.bin')")


def test_native_reads_and_writes_are_observed(create_run):
    imports = "import numpy, safetensors, safetensors.numpy as library\n"
    with pytest.raises(FatalTaskError, match=r"model\.safetensors"):
        run_interleaved(
            create_run,
            imports + "library.save_file({name: numpy.zeros(1)}, 'model.safetensors')",
            imports + "file = safetensors.safe_open('model.safetensors', 'np')\n"
            "assert isinstance(file, safetensors.safe_open)",
        )


def test_sequential_runs_may_reload_a_fixed_path(create_run):
    for run in map(create_run, "ab"):
        run.run_training(
            "save(name); os.replace(name, 'best.pt'); save('best.pt', mode='a'); load('best.pt')"
        )
        run.run_test("load('best.pt')", "best.pt")


@pytest.mark.parametrize(
    ("first_code", "second_code"),
    [
        ("save('checkpoint.json')", "update('checkpoint.json')"),
        ("save('checkpoint-1/model.bin')", "load('checkpoint-1/model.bin'); save('checkpoint-2/model.bin')"),
        ("save('best.ckpt')", "save('best-v1.ckpt'); load('best.ckpt')"),
        ("save('1.pkl'); save('2.pkl')", "save('1.pkl'); load('2.pkl')"),
    ],
)
def test_load_of_checkpoint_of_other_run_is_fatal_again_after_restart(create_run, first_code, second_code):
    create_run("a").run_training(first_code)
    with pytest.raises(FatalTaskError, match="written by arm/a"):
        create_run("b").run_training(second_code)
    with pytest.raises(FatalTaskError):
        create_run("b").run_training(second_code.replace("update", "load"))
    create_run("b").run_training("save(output + '/best.pt'); load(output + '/best.pt')")


def test_overwrite_is_detected_after_its_writer_has_restarted(create_run):
    for name in "abb":
        create_run(name).run_training("save('best.pt')")
    with pytest.raises(FatalTaskError, match="overwritten by arm/b"):
        create_run("a").run_test("load('best.pt')")
    create_run("a").run_test("load(output + '/settings.json')")


def test_resumed_run_checks_the_reads_of_its_killed_command(create_run):
    killed = create_run("a").start_command().run_process("save('best.pt')")
    create_run("b").run_training("save('best.pt')")
    killed.run_process("load('best.pt')")
    resumed_log = create_run("a").log
    resumed_log.start_command(["program"], is_test=False)
    with pytest.raises(FatalTaskError):
        resumed_log.finish_command()


def test_logs_of_earlier_runs_are_not_read(create_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1.0)
        create_run("earlier").start_command().log.finish_command()
    (log_file := Path("runs/file-access/logs/arm%2Fearlier")).unlink()
    log_file.mkdir()
    create_run("a").run_training("save('best.pt'); load('best.pt')")


def test_log_of_a_large_data_set_is_bounded(create_run):
    code = "for index in range(3000): save(f'data/{index}.pkl'); load(f'data/{index}.pkl')"
    create_run("a").run_training(code)
    assert len(Path("runs/file-access/logs/arm%2Fa").read_text().split("\n\n")) < 2_200


def test_argument_of_other_program_is_checked_by_its_timestamp(create_run):
    for run in map(create_run, "ab"):
        run.start_command()
        write_without_hooks("model.bin", run.name)
        run.log.finish_command()
        run.run_test("", "--model=model.bin")
    with pytest.raises(FatalTaskError, match=r"model\.bin after it was written by arm/b"):
        create_run("a").run_test("", "--model=model.bin")
    (own_model := create_run("a").output_directory / "adapter.bin").touch()
    create_run("a").run_test("", "--base=model.bin", str(own_model))


def test_concurrent_runs_of_other_program_cannot_test_one_file(create_run):
    first, second = (create_run(name).start_command() for name in "ab")
    write_without_hooks("model.bin", "either")
    first.log.finish_command()
    second.log.finish_command()
    first.run_test("", "model.bin")
    for _ in range(2):  # the score of the first run may be wrong, so retraining the second does not help
        with pytest.raises(FatalTaskError, match="tested by arm/a"):
            second.run_test("", "model.bin")
        second.start_command()
        write_without_hooks("model.bin", "b")
        second.log.finish_command()


@pytest.mark.parametrize(
    ("code", "test_argument", "is_conflict"),
    [
        ("save('best.json', 'equal')", "best.json", True),
        ("save('out/checkpoint-5/model.bin', 'equal'); load('out/checkpoint-5/model.bin')", "", True),
        (
            "save('model.pt'); save('vocabulary.pkl', 'equal'); load('vocabulary.pkl')",
            "vocabulary.pkl",
            False,
        ),
        ("save('model_seed0.pt', 'equal')", "model_seed0.pt", False),
        ("os.path.exists('model.pt') or save('model.pt'); load('model.pt')", "model.pt", False),
    ],
)
def test_smoke_test_predicts_conflicts(create_run, code, test_argument, is_conflict):
    first, second = runs = list(map(create_run, "ab"))
    for run in runs:
        run.run_training(code)
        run.run_test("", test_argument)
    if is_conflict:
        with pytest.raises(TrialError, match="concurrent training runs would load"):
            second.log.check_smoke_test(first.log)
    else:
        second.log.check_smoke_test(first.log)


def test_run_stops_when_a_trial_resumes_from_the_checkpoint_of_another(project, run_study):
    (project.path / "script.py").write_text(
        "import pathlib, orchestrator\n"
        "path = pathlib.Path('checkpoint.json')\n"
        "step = int(path.read_text()) if path.exists() else 0\n"
        "path.write_text(str(step + 1))\n"
        "orchestrator.log(loss=-step)\n"
    )
    project.write_study(task={"command": "python script.py {args}"}, epochs=1, space={"x": [1, 2]})
    assert "loaded checkpoint.json after it was written by" in run_study("--slots", 1, exit_status=1).output
