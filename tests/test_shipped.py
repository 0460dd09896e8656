"""The shipped studies and the manual's examples."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
import yaml

from orchestrator.planning.search_plan import SearchPlan
from orchestrator.study.loader import load_study
from tests.support import wait_for_exit, wait_until

ROOT = Path(__file__).parents[1]
# tests/models/driving runs mentor.yaml, and also checks its figures.
STUDIES = sorted(path for path in (ROOT / "studies").glob("*.yaml") if path.stem != "mentor")
TINY_OVERRIDES = ["epochs=1", "search.trials=1", "final.seeds=1", "config.data.train_scenes=8"]
TINY_OVERRIDES += ["config.data.val_scenes=8", "config.data.test_scenes=8"]
TINY_OPTIONS = [argument for override in TINY_OVERRIDES for argument in ("--set", override)]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def disable_figures(monkeypatch):
    build_job = SearchPlan.build_job

    def build_job_without_figures(*arguments, **keywords):
        return build_job(*arguments, **keywords).model_copy(update={"draws_figures": False})

    monkeypatch.setattr(SearchPlan, "build_job", build_job_without_figures)


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_shipped_study_completes_on_generated_data(project, invoke_cli, study, monkeypatch):
    study_keys = yaml.safe_load(study.read_text())
    disable_figures(monkeypatch)  # they dominate the run time, and tests/models draws them for every model
    options = ["--profile", "generated"] * ("generated" in study_keys["profiles"])
    size_options = [
        f"--set=arms.{name}.epochs=1" for name, arm in study_keys["arms"].items() if "epochs" in arm
    ]
    data_keys = study_keys["profiles"].get("generated", study_keys)["config"]["data"]
    if "history" in data_keys:  # simulate only the frames that the models read, and a short future
        size_options += [
            f"--set=config.data.observed={data_keys['history']}",
            "--set=config.data.predicted=4",
        ]
    result = invoke_cli("run", study, "--out", project.out, *options, *TINY_OPTIONS, *size_options)
    assert "compare() or overview() failed" not in result.stderr
    rows, metric = project.read_rows("results"), study_keys["objective"]["metric"]
    assert len(rows) > 3 and all(row["seeds"] == "1" and float(row[f"{metric}_mean"]) > 0 for row in rows)
    assert f"{metric}: " in project.read_output("results.md")  # the caption defines it
    assert "final" in invoke_cli("check", study, *options, "--profile", "paper").stdout


def test_reference_study_is_valid(project, invoke_cli):
    source = extract_code_blocks("docs/reference/study.md", "yaml")[0]
    Path("study.yaml").write_text(source)
    output = invoke_cli("check", "study.yaml").stdout
    assert "model.encoder=cnn,model.decoder=rnn" in output and "model.edge_types: integer from 2" in output
    assert all(arm in output for arm in yaml.safe_load(source)["arms"])


def test_readme_study_equals_starter_study(project, invoke_cli):
    invoke_cli("new", "demo")
    Path("demo/readme.yaml").write_text("name: demo\n" + extract_code_blocks("README.md", "yaml")[0])
    assert load_study("demo/readme.yaml").study == load_study("demo/study.yaml").study


def test_task_guide_example_runs(project, run_study):
    Path("regression.py").write_text(extract_code_blocks("docs/guides/tasks.md", "python")[0])
    Path("study.yaml").write_text(extract_code_blocks("docs/guides/tasks.md", "yaml")[0])
    run_study("--set", "search.trials=3", "--set", "final.seeds=2")
    narrow, wide = (float(row["mse_mean"]) for row in project.read_rows("results"))
    assert wide < narrow


def test_tutorial_commands_run(project, invoke_cli, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for language, source in re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs/guides/tutorial.md").read_text(), re.DOTALL
    ):
        if language == "python":
            exec(source)
        for program, *arguments in map(shlex.split, source.splitlines()) if language == "sh" else ():
            assert program == "orchestrator"
            invoke_cli(
                *arguments,
                *(["--set", "search.trials=2", "--set", "epochs=2"] if arguments[0] == "run" else []),
            )
    assert "deeper" in Path("runs/demo/results.md").read_text() and "tensor([[" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_gpu_study_resumes_after_sigkill(project):
    Path("study.yaml").write_text((ROOT / "studies/nri.yaml").read_text())
    options = ["--out", project.out, *TINY_OPTIONS, "--set", "config.batch_size=auto", "--set", "epochs=3"]
    process = project.start_run(*options)
    wait_until(lambda: list(project.out.glob("state/resume/*/*")))
    process.kill()
    wait_for_exit(process)
    assert project.complete_run(*options).returncode == 0
    assert all('"device":"cuda"' in path.read_text() for path in project.out.glob("records/*/*.json"))
