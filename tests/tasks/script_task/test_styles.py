"""Scripts in the style of public training repositories give the scores of their manual runs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STYLES_DIRECTORY = Path(__file__).with_name("styles")
SEARCH_SETTINGS = {"search": {"trials": 5, "parallel": 1, "sampler": "grid"}, "final": {"seeds": 2}}


@pytest.fixture(autouse=True)
def copy_scripts(project):
    for path in STYLES_DIRECTORY.glob("*.py"):
        shutil.copy(path, project.path)


def run_manually(command):
    return subprocess.run(
        [sys.executable, *command.split()], capture_output=True, text=True, check=True
    ).stdout


def find_numbers(pattern, output):
    return list(map(float, re.findall(pattern, output)))


def assert_tables_match(project, train_manually, select_best):
    """`train_manually(row)` returns the validation score by epoch, and the test score by metric."""
    trial_rows = project.read_rows("trials")
    final_rows = {row["seed"]: row for row in project.read_rows("final")}
    assert {row["status"] for row in trial_rows} == {"complete", "pruned"}
    assert len(final_rows) == 2
    assert any(row["best_epoch"] != row["epochs"] for row in trial_rows if row["phase"] == "final")
    for row in trial_rows:
        curve, test_scores = train_manually(row)
        assert (float(row["epochs"]) == max(curve)) == (row["status"] == "complete")
        best_epoch = select_best((epoch for epoch in curve if epoch <= float(row["epochs"])), key=curve.get)
        assert (float(row["best_epoch"]), float(row["objective"])) == (best_epoch, curve[best_epoch])
        if row["phase"] == "final":
            expected = test_scores | {"best_epoch": best_epoch}
            assert {name: float(final_rows[row["seed"]][name]) for name in expected} == expected


def test_meters_and_epochs_from_zero(project, run_study):
    project.write_study(
        task={
            "command": "python image_classifier.py {args} --epochs {epochs} --seed {seed} --output {folder}",
            "test": "python image_classifier.py {args} -e --resume {folder}/model_best.pkl "
            "--val-split {split}",
            "patterns": {
                "epoch": r"Epoch: \[(\d+)\]",
                "loss": r"Epoch:.*Loss \S+ \((\S+)\)",
                "acc1": r"\* +Acc@1 (\S+)",
                "acc5": r"\* .*Acc@5 (\S+)",
            },
        },
        objective={"metric": "acc1", "mode": "max"},
        epochs=6,
        config={"-b": 64, "nesterov": True, "augment": False},
        space={"lr": [0.05, 0.03, 0.0001, 0.02, 0.0002]},
        **SEARCH_SETTINGS,
    )
    run_study()

    def train_manually(row):
        command = f"image_classifier.py -b 64 --nesterov --no-augment --lr {row['lr']}"
        output = run_manually(f"{command} --epochs 6 --seed {row['seed']}")
        curve = dict(enumerate(find_numbers(r"\*   Acc@1 (\S+)", output), start=1))
        if row["phase"] != "final":
            return curve, {}
        output = run_manually(f"{command} -e --resume model_best.pkl --val-split test")
        *_, acc1, _, acc5 = output.split()
        return curve, {"acc1": float(acc1), "acc5": float(acc5)}

    assert_tables_match(project, train_manually, max)


def test_configurator_and_steps(project, run_study):
    project.write_study(
        task={
            "command": "python character_model.py {args} --max_iters={epochs} --seed={seed} "
            "--out_dir={folder}",
            "test": "python character_model.py {args} --out_dir={folder} --init_from=resume "
            "--eval_only=True --eval_split={split}",
            "style": "equals",
            "patterns": {"epoch": r"step (\d+):", "val_loss": r"val loss (\S+)"},
            "first_epoch": 1,
        },
        objective={"metric": "val_loss", "mode": "min"},
        epochs=100,
        config={"bias": "False"},  # a string, because literal_eval does not parse `false`
        space={"learning_rate": [10.0, 8.0, 0.1, 6.0, 0.2]},
        **SEARCH_SETTINGS,
    )
    run_study()

    def train_manually(row):
        command = f"character_model.py --bias=False --learning_rate={row['learning_rate']}"
        output = run_manually(f"{command} --seed={row['seed']}")
        scores = find_numbers(r"val loss (\S+)", output)
        curve = dict(zip(range(20, 101, 20), scores[1:], strict=True))
        if row["phase"] != "final":
            return curve, {}
        output = run_manually(f"{command} --init_from=resume --eval_only=True --eval_split=test")
        return curve, {"val_loss": float(output.split()[-1])}

    assert_tables_match(project, train_manually, min)


@pytest.mark.parametrize("tests_every_epoch", [False, True])
def test_duplicate_lines_and_test_metrics(project, run_study, tests_every_epoch):
    project.write_study(
        task={
            "command": "python word_model.py {args} --epochs {epochs} --seed {seed} --save {folder}/model.pt",
            "patterns": {"valid_ppl": r"valid ppl +(\S+)", "test_ppl": r"test ppl +(\S+)"},
            "test_metrics": ["test_ppl"],
        },
        objective={"metric": "valid_ppl", "mode": "min"},
        epochs=8,
        config={"bias": False, "test-every-epoch": tests_every_epoch},
        space={"lr": [20.0, 18.0, 0.1, 16.0, 0.2]},
        **SEARCH_SETTINGS,
    )
    run_study()

    def train_manually(row):
        output = run_manually(f"word_model.py --lr {row['lr']} --epochs 8 --seed {row['seed']}")
        curve = dict(enumerate(find_numbers(r"valid ppl +(\S+)", output), start=1))
        return curve, {"test_ppl": float(output.split()[-1])}

    assert_tables_match(project, train_manually, min)
