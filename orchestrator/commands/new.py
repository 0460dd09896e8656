"""`new`: creates a directory with a starter task and its study."""

import json
from pathlib import Path
from typing import Literal

from orchestrator.base.errors import InputError
from orchestrator.study.json_schema import build_study_schema

STARTERS_DIRECTORY = Path(__file__).with_name("starters")


def write_starter(output_directory: Path, starter_type: Literal["task", "script"]) -> list[Path]:
    code_filename = "task.py" if starter_type == "task" else "train.py"
    quoted_name = json.dumps(output_directory.resolve().name, ensure_ascii=False)
    study_template = (STARTERS_DIRECTORY / f"{starter_type}.yaml").read_text()
    contents = {
        output_directory / "study.yaml": study_template.replace("name: starter", f"name: {quoted_name}"),
        output_directory / code_filename: (STARTERS_DIRECTORY / code_filename).read_text(),
        output_directory / "study.schema.json": build_study_schema() + "\n",
    }
    if existing_path := next((path for path in contents if path.exists(follow_symlinks=False)), None):
        raise InputError(f"{existing_path} already exists. Choose another NAME.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output_directory}: cannot write the starter files: {error.strerror}.") from None
    return list(contents)
