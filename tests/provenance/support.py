"""Tasks whose loss is any expression, as a class and as a script."""

from pathlib import Path
from textwrap import indent

CLASS_TASK = """\
import glob, os, shutil, subprocess, sys, time
from pathlib import Path
class Task:
    def __init__(self, config, context):
        seed = context.seed
{body}
        self.loss = float(loss)
    def train_epoch(self): pass
    def evaluate(self, split): return {{"loss": self.loss}}
    def state_dict(self): return {{}}
    def load_state_dict(self, state): pass
"""
SCRIPT = """\
import glob, os, shutil, subprocess, sys, time
from pathlib import Path
seed = int(sys.argv[1])
{body}
print("loss", float(loss))
print("score", float(loss))
"""
PATTERNS = {"loss": r"^loss (\S+)", "score": r"^score (\S+)"}
KINDS = ["class", "script"]


def write_task(project, kind, body, interpreter="python", **study):
    """`body` assigns `loss`, and can use `seed`."""
    if kind == "class":
        task, source = "task.py:Task", CLASS_TASK.format(body=indent(body, " " * 8))
    else:
        task = {"command": f"{interpreter} task.py {{seed}}", "patterns": PATTERNS, "test_metrics": ["score"]}
        source = SCRIPT.format(body=body)
    (project.path / "task.py").write_text(source)
    project.write_study(**{"task": task, "final": {"seeds": 1}} | study)


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def install_library(directory, version, package="scale"):
    """Install the distribution scale-tools, whose FACTOR is its major version."""
    for path in Path(directory).glob("scale_tools-*/RECORD"):
        path.unlink()
        path.parent.rmdir()
    write_files(
        {
            f"{directory}/{package}/__init__.py": f"FACTOR = {version[0]}{' ' * int(version[0])}",
            f"{directory}/scale_tools-{version}.dist-info/RECORD": f"{package}/__init__.py,,\n",
        }
    )


def read_scores(project):
    return [float(row.get("loss") or row["score"]) for row in project.read_rows("final")]
