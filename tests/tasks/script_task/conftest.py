import textwrap
from pathlib import Path

import pytest

HEADER = """
import os, pathlib, signal, sys
import orchestrator
directory, value = pathlib.Path(sys.argv[1]), sys.argv[2]
"""
TRAIN_COMMAND = "python train.py {folder} {x} {epochs}"


@pytest.fixture
def write_script(project):
    def write(body, task=None, **keys):
        Path("train.py").write_text(HEADER + textwrap.dedent(body))
        defaults = {"config": {"x": 1}, "epochs": 4, "final": {"seeds": 1}}
        project.write_study(task={"command": TRAIN_COMMAND} | (task or {}), **defaults | keys)

    return write
