"""The files that a task reads are fingerprinted, although the study does not name them."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.provenance.support import KINDS, read_scores, write_files, write_task

MORE_SEEDS = ("--set", "final.seeds=2")
READ_VALUE = 'loss = Path("data/value.txt").read_text()'
# Each reads data/value.txt.
READERS = {
    "forked worker": "import multiprocessing\nwith multiprocessing.Pool(1) as pool:\n"
    '    loss = pool.apply(Path("data/value.txt").read_text)',
    "subprocess": "loss = subprocess.check_output("
    """[sys.executable, "-c", "print(open('data/value.txt').read())"])""",
    "copy": 'shutil.copy("data/value.txt", f"copy-{seed}")\nloss = open(f"copy-{seed}").read()',
    "other directory": 'os.chdir("data")\nloss = open("value.txt").read()',
    "update mode": 'loss = open("data/value.txt", "r+").read()',
}


@pytest.mark.parametrize("kind", KINDS)
def test_changed_undeclared_file_is_rejected_until_accepted(project, run_study, invoke_cli, kind):
    write_files({"data/value.txt": "1", "data/unread.txt": "1"})
    write_task(project, kind, READ_VALUE)
    run_study()
    [record] = project.out.glob("records/*/*.json")
    input_list = json.loads(record.read_bytes())["provenance"]["input_list"]
    assert "data/value.txt" in project.read_output(input_list).splitlines()
    write_files({"data/value.txt": "1", "data/unread.txt": "2"})  # only the timestamp of the first changes
    run_study()
    write_files({"data/value.txt": "0.5"})
    assert "data: data/value.txt has changed" in run_study(*MORE_SEEDS, exit_status=2).stderr
    assert (
        "data/value.txt has changed): new labels."
        in run_study(*MORE_SEEDS, "--accept-change", "new labels").stdout
    )
    assert read_scores(project) == [1, 0.5]
    Path("data/value.txt").unlink()
    assert "data/value.txt was removed" in run_study(exit_status=2).stderr


@pytest.mark.parametrize("reader", READERS)
def test_file_is_observed_however_it_is_read(project, run_study, reader):
    write_files({"data/value.txt": "1"})
    write_task(project, "class", READERS[reader])
    run_study()
    write_files({"data/value.txt": "2"})
    assert "data/value.txt has changed" in run_study(exit_status=2).stderr


def test_files_that_libraries_open_are_observed(project, run_study):
    def write_data(value):
        pq.write_table(pa.table({"x": [value]}), "table.parquet")
        np.array([value]).tofile("array.bin")

    write_data(1.0)
    body = 'import numpy, pyarrow.parquet as pq\nloss = pq.read_table("table.parquet")["x"][0].as_py()'
    write_task(project, "class", body + ' + numpy.memmap("array.bin", float)[0]')
    run_study()
    write_data(2.0)
    error = run_study(exit_status=2).stderr
    assert "table.parquet has changed" in error and "array.bin has changed" in error


def test_file_read_only_by_prepare_hook_is_observed(project, run_study):
    write_files({"raw.txt": "1"})
    write_task(project, "class", 'loss = (context.cache / "value").read_text()')
    with Path("task.py").open("a") as file:
        file.write(
            "    @staticmethod\n    def prepare(config, cache):\n"
            '        (cache / "value").write_text(Path("raw.txt").read_text())\n'
        )
    run_study()
    write_files({"raw.txt": "2"})
    assert "raw.txt has changed" in run_study(exit_status=2).stderr


def test_new_file_counts_only_where_all_files_were_read(project, run_study):
    write_files({"shards/1.txt": "1", "shards/2.txt": "2", "menu/a.txt": "4", "menu/b.txt": "8"})
    body = 'names = [*glob.glob("shards/*.txt"), min(glob.glob("menu/*"))]\n'
    body += "loss = sum(int(open(name).read()) for name in names)"
    write_task(project, "class", body)
    run_study()
    write_files({"shards/README.md": "", "menu/c.txt": "16"})
    run_study(*MORE_SEEDS)
    assert read_scores(project) == [7, 7]
    write_files({"shards/3.txt": "3"})
    assert "data: shards/3.txt is new" in run_study(exit_status=2).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_task_outputs_are_no_inputs(project, run_study, kind):
    write_files(dict.fromkeys(("logs/train.log", "all.json", "locked.json", "notes.md", "shell.txt"), "[]"))
    body = """\
import json, sqlite3
open("logs/train.log", "a").write("line")
open(f"logs/{seed}.log", "w").write("line")
results = json.load(open("all.json"))
time.sleep(0.3)
Path("all.json").write_text(json.dumps([*results, seed]))
with open("locked.json", "r+") as file:
    file.write(file.read())
with sqlite3.connect("results.db") as database:
    database.execute(f"create table t{seed} (x)")
os.system(f"echo {seed} > shell.txt")
shutil.copy("notes.md", f"backup-{seed}.md")
open(__file__).read()
if not os.path.exists("cached.txt"):
    Path("cached.txt").write_text("1")
loss = int(open("shell.txt").read()) * int(open("cached.txt").read())"""
    write_task(project, kind, body, watch="logs")
    run_study("--set", "final.seeds=3", "--slots", "1")
    write_files({"logs/train.log": "", "all.json": "[0]", "notes.md": "edited", "shell.txt": "edited"})
    Path("task.py").write_text(Path("task.py").read_text() + "# a comment\n")
    Path("cached.txt").unlink()
    assert "mixed" not in run_study("--set", "final.seeds=5", "--slots", "1").stdout
    assert read_scores(project) == [1, 2, 3, 4, 5]
    write_files({"cached.txt": "2"})  # later training runs have read it without writing it
    assert "cached.txt has changed" in run_study(exit_status=2).stderr


@pytest.mark.parametrize("pattern", ["data", "data/*.txt", "**/value.*"])
def test_excluded_file_may_change(project, run_study, pattern):
    write_files({"data/value.txt": "1"})
    write_task(project, "class", READ_VALUE)
    run_study()
    write_files({"data/value.txt": "2"})
    run_study(*MORE_SEEDS, "--set", f"watch_exclude=['{pattern}']")
    assert read_scores(project) == [1, 2]


def test_file_name_need_not_be_text(project, run_study):
    name = os.fsdecode(b"data/caf\xe9 1\n.txt")
    write_files({name: "1"})
    write_task(project, "class", 'loss = open(glob.glob("data/*")[0]).read()')
    run_study()
    run_study(*MORE_SEEDS)
    write_files({name: "2"})
    assert ".txt has changed" in run_study(exit_status=2).stderr


def test_hydra_config_directory_is_observed(project, run_study):
    write_files(
        {
            "conf/config.yaml": "defaults: [{model: small}, _self_]\nseed: 0",
            "conf/model/small.yaml": "loss: 1",
            "train.py": "import hydra, orchestrator\n"
            "@hydra.main(config_path='conf', config_name='config')\n"
            "def main(config): orchestrator.log(loss=config.model.loss)\nmain()",
        }
    )
    project.write_study(
        task={"command": "python train.py seed={seed} hydra.run.dir={folder}"}, final={"seeds": 1}
    )
    run_study()
    write_files({"conf/model/large.yaml": "loss: 3"})  # as for a new arm
    run_study(*MORE_SEEDS)
    write_files({"conf/model/small.yaml": "loss: 2"})
    assert "conf/model/small.yaml has changed" in run_study(exit_status=2).stderr


def test_temporary_file_does_not_exempt_its_directory(project, run_study):
    write_files({"data/value.txt": "1"})
    body = 'import tempfile\ntempfile.NamedTemporaryFile(dir="data")\ntempfile.TemporaryFile(dir="data")\n'
    write_task(project, "class", body + READ_VALUE)
    run_study(*MORE_SEEDS)
    write_files({"data/value.txt": "2"})
    assert "data/value.txt has changed" in run_study(exit_status=2).stderr


def test_download_counts_although_two_training_runs_wrote_it(project, run_study):
    body = (
        'if seed < 3:\n    Path(f"{seed}.tmp").write_text("1")\n    os.replace(f"{seed}.tmp", "value.txt")\n'
    )
    write_task(project, "class", body + 'loss = open("value.txt").read()')
    run_study("--set", "final.seeds=4", "--slots", "1")
    write_files({"value.txt": "2"})
    assert "value.txt has changed" in run_study(exit_status=2).stderr


def test_database_that_is_only_queried_counts(project, run_study):
    with closing(sqlite3.connect("data.db", autocommit=True)) as database:
        database.execute("create table data as select 1 as x")
        body = 'import sqlite3\n[[loss]] = sqlite3.connect("data.db").execute("select x from data")'
        write_task(project, "class", body)
        run_study("--no-test")  # its input log stays, with the checkpoint
        database.execute("update data set x = 2")
    assert "data.db has changed" in run_study(exit_status=2).stderr


def test_source_of_a_copy_in_the_cache_counts_but_not_of_a_backup(project, run_study):
    write_files({"data/value.txt": "1", "notes/plan.md": "a"})
    body = (
        'shutil.make_archive(context.folder / "backup", "zip", "notes")\n'
        'shutil.make_archive(context.folder / "backup", "tar", "notes")\n'
        'loss = subprocess.check_output(["cat", shutil.copy("data/value.txt", context.cache)])'
    )
    write_task(project, "class", body)
    run_study()
    write_files({"data/value.txt": "2", "notes/plan.md": "b"})
    error = run_study(exit_status=2).stderr
    assert "data/value.txt has changed" in error and "plan.md" not in error


def test_new_class_directory_and_new_shard_count(project, run_study):
    write_files({"images/cat/1.txt": "1", "images/dog/1.txt": "2", "table/.keep": ""})
    pq.write_table(pa.table({"x": [1]}), "table/0.parquet")
    body = 'import pyarrow.parquet as pq\nloss = len(pq.read_table("table"))\n'
    write_task(
        project, "class", body + 'loss += sum(int(open(name).read()) for name in glob.glob("images/*/*"))'
    )
    run_study()
    write_files({"images/fox/1.txt": "3"})
    pq.write_table(pa.table({"x": [1]}), "table/1.parquet")
    error = run_study(exit_status=2).stderr
    assert "images/fox is new" in error and "table/1.parquet is new" in error
    run_study("--accept-change", "more data")
    run_study(*MORE_SEEDS)
    assert read_scores(project) == [4, 8]


@pytest.mark.parametrize("study", [{}, {"config": {"path": "../data/value.txt"}}])
def test_copied_project_is_compared_with_its_own_data(
    project, run_study, tmp_path_factory, monkeypatch, study
):
    write_files({"../data/value.txt": "1"})
    write_task(project, "class", 'loss = open("../data/value.txt").read()', **study)
    run_study()
    copy = project.path.parent.copy(tmp_path_factory.mktemp("copy") / "root")
    monkeypatch.chdir(copy / "project")
    assert "nothing left to train" in run_study().stderr
    write_files({"../data/value.txt": "2"})
    assert f"{copy}/data/value.txt has changed" in run_study(exit_status=2).stderr


@pytest.mark.parametrize(("value", "exit_status"), [("1", 0), ("2", 2)])
def test_data_may_be_staged_in_another_directory(project, run_study, value, exit_status):
    write_files({"../scratch-1/value.txt": "1"})
    write_task(project, "class", 'loss = open(f"../scratch-{seed}/value.txt").read()')
    run_study()
    shutil.rmtree("../scratch-1")
    write_files({"../scratch-2/value.txt": value})
    messages = run_study(*MORE_SEEDS, exit_status=exit_status).stderr
    assert ("scratch-2/value.txt has changed" in messages) == bool(exit_status)


def test_retrain_accepts_a_file_that_only_its_arm_has_read(project, run_study):
    write_files({"a.txt": "1", "b.txt": "1"})
    arms = {name: {"config": {"name": name}} for name in "ab"}
    write_task(project, "class", 'loss = open(config["name"] + ".txt").read()', arms=arms)
    run_study()
    write_files({"b.txt": "2"})
    run_study("--retrain", "a", exit_status=2)
    run_study("--retrain", "b")
    assert read_scores(project) == [1, 2]


def test_equal_training_runs_of_a_script_share_their_input_list(project, run_study):
    write_files({"data/value.txt": "1"})
    write_task(project, "script", READ_VALUE)
    run_study(*MORE_SEEDS)
    assert len(list(project.out.glob("inputs/*"))) == 1
