"""Assigning a script's evaluations and test scores to points of its training."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.planning.jobs import Job, Trial
from orchestrator.study.schema import Objective
from orchestrator.tasks.script_task.reading import ReadingRules
from orchestrator.tasks.script_task.reports import Report, ReportLog, parse_line
from orchestrator.tasks.script_task.score_attribution import ScoreHistory
from orchestrator.tasks.script_task.timeline import Timeline
from orchestrator.tasks.trainable import TrialError

PATTERNS = {"loss": r"val (\S+)", "test": r"test (\S+)", "epoch": r"epoch (\S+)"}


def build_rules(epochs):
    job = Job(
        trial=Trial(arm="a", dataset="", phase="final", number=0, seed=1, params={}),
        config={},
        objective=Objective(metric="loss", mode="min"),
        epochs=epochs or 1,
        is_epochs_default=epochs is None,
        patience=None,
        timeout=None,
    )
    return ReadingRules(job, ["test"], receives_epochs=epochs is not None)


def read_output(output, rules, first_epoch=None):
    """`output` has lines separated by semicolons. The line "resume" is a restart of the script."""
    timeline = Timeline(rules, first_epoch, ReportLog())
    for line in output.split("; "):
        if report := Report(kind=line) if line == "resume" else parse_line(line, PATTERNS, "loss"):
            timeline.add_report(report)
        if timeline.reading.is_past_limit:
            return timeline
    timeline.add_report(Report(kind="exit"))
    restored_log = ReportLog.model_validate_json(timeline.log.model_dump_json(exclude_defaults=True))
    assert Timeline(rules, first_epoch, restored_log).reading == timeline.reading
    return timeline


def get_curve(timeline):
    return {item.epoch: item.validation["loss"] for item in timeline.reading.evaluations}


def find_test_score(timeline, rules):
    curve = get_curve(timeline)
    return ScoreHistory("test", timeline.reading, rules.job).find_score(min(curve, key=curve.get))


@pytest.mark.parametrize(
    ("output", "epochs", "expected"),
    [
        ("val 3; val 3; val 1", 3, {1: 3, 2: 3, 3: 1}),
        ("val 3; val 1; val 2; best val 1", 3, {1: 3, 2: 1, 3: 2}),
        ("Step 9 val 3; INFO Step 9 val 3; Step 18 val 3; INFO Step 18 val 3", 2, {1: 3, 2: 3}),
        ("epoch 0 val 3; epoch 1 val 2", 2, {1: 3, 2: 2}),
        ("epoch 0 val 0; epoch 1 val 3; epoch 2 val 2", 2, {1: 3, 2: 2}),
        ("epoch -1 val 0; epoch 0 val 3; epoch 1 val 2", 2, {1: 3, 2: 2}),
        ("epoch 0 val 0; epoch 0.5 val 3; epoch 1 val 2", 1, {0.5: 3, 1: 2}),
        ("val 0; epoch 1 val 3; epoch 2 val 2; val 0", 2, {1: 3, 2: 2}),
        ("epoch 1 val 3; epoch 2 val 2; epoch 2 val 0", 4, {1: 3, 2: 2}),
        ("epoch 2; val 3; epoch 4; val 2; final val 0", 4, {2: 3, 4: 2}),
        ("initial val 0; epoch 1; val 3; epoch 2; val 3", 2, {1: 3, 2: 3}),
        ("epoch 0 val 0; epoch 20 val 3; epoch 40 val 2", None, {20: 3, 40: 2}),
        ("epoch 1 val 3; epoch 3 val 2", 4, {2: 3, 4: 2}),
        ("epoch 1 val 5; epoch 2 val 4; epoch 1 val 3; epoch 2 val 2", 4, {1: 5, 2: 4, 3: 3, 4: 2}),
        ("val 3; val 0.1429; best val 0.142857", 2, {1: 3, 2: 0.1429}),
        ("val 3; val 2; epoch 2 val 2", 2, {1: 3, 2: 2}),
        ("[1/2] step 9 val 3; [2/2] step 9 val 3", 2, {1: 3, 2: 3}),
        ("{'train_runtime': 5}; val 3; {'train_runtime': 5}; val 2", 2, {1: 3, 2: 2}),
        ("epoch 1 val 3; epoch 1 val 3\repoch 2 val 2", 2, {1: 3, 2: 2}),
        ("val 9\rval 3; val 7\rval 2", 5, {1: 3, 2: 2}),
        ("val 3; epoch 1 done; val 2; epoch 2 done", 2, {1: 3, 2: 2}),
        ("epoch 0.9; val 3; epoch 1.9; val 2", 2, {1: 3, 2: 2}),
        ("epoch 0.8 val 3; epoch 1.6 val 2", None, {0.8: 3, 1.6: 2}),
        ("epoch 0 val 4; epoch 1 val 3; epoch 2 val 2; epoch 3 val 1", 2, {1: 4, 2: 3}),
        ("epoch 0.9 val 3; {'train_runtime': 5, epoch 1}; epoch 1 val 0", 1, {0.9: 3}),
        ("{'train_runtime': 5, epoch 1}; epoch 1 val 3; epoch 1 val 0", 1, {1: 3}),
        ("val 9\rval 3; val 7\rval 2", 2, {1: 3, 2: 2}),
        ("val 3; val 2; resume; val 2; val 1", 3, {1: 3, 2: 2, 3: 1}),
        ("epoch 1 val 3; epoch 2 val 2; resume; epoch 2 val 4; epoch 3 val 1", 3, {1: 3, 2: 4, 3: 1}),
    ],
)
def test_evaluations_are_assigned_to_epochs(output, epochs, expected):
    assert get_curve(read_output(output, build_rules(epochs))) == expected


@pytest.mark.parametrize(("first_epoch", "expected"), [(0, {1: 0, 2: 3}), (1, {1: 3})])
def test_first_epoch_setting_decides_numbering(first_epoch, expected):
    assert (
        get_curve(read_output("epoch 0 val 0; epoch 1 val 3", build_rules(5), first_epoch=first_epoch))
        == expected
    )


@pytest.mark.parametrize(
    ("output", "epochs", "message"),
    [
        ("val 4; val 3; val 2; val 1", 2, "more than 2 times"),
        ("val 4; val 4; val 3; val 3", 2, "more than 2 times"),
        ("val 2; val 1", None, "more than once"),
        ("epoch 1 val 2; epoch 2 val 1", 1, "at epoch 2, but 'epochs' is 1"),
        ("epoch 500 val 2", 3, "at epoch 500, but 'epochs' is 3"),
        ("epoch 2 val 5; epoch 4 val 4; epoch 2 val 3; epoch 4 val 2", 8, "went back to 2"),
        ("epoch 1 val 5; epoch 1 val 4; * val 3; epoch 2 val 2", 2, "by different statements"),
        ("epoch 0 val 5; epoch 0 val 4; epoch 0 val 3", 1, "several times for one epoch"),
        ("val 1; epoch 1 done; val 2; epoch 2 done; val 0", 2, "more than 2 times"),
        ("val 9\r50%|# val 2; val 3\r100%|## val 8", 4, "progress bar"),
        ("val 9\rval 2\rval 8", 3, "progress bar"),
        ("epoch 1 val 9\repoch 2 val 2", 2, "progress bar"),
    ],
)
def test_raises_if_reports_cannot_be_assigned(output, epochs, message):
    with pytest.raises(TrialError, match=message):
        read_output(output, build_rules(epochs))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("epoch 1 val 4; resume; epoch 2 val 3; epoch 3 val 2", False),
        ("epoch 2 val 4; resume; epoch 4 val 3", False),
        ("epoch 1 val 4; resume; epoch 3 val 3; epoch 4 val 2", True),
        ("resume; epoch 2 val 3; epoch 3 val 2; epoch 4 val 1", True),
        ("epoch 1 val 4; epoch 2 val 3; epoch 3 val 2; resume", True),
        ("val 4; resume; val 2; val 1", True),
        ("val 4; resume; val 4.1; val 3; val 2; val 1", True),
        ("val 4; resume; val 3; val 2; val 1", False),
    ],
)
def test_evaluation_lost_at_resume_is_detected(output, expected):
    assert read_output(output, build_rules(4)).reading.may_lack_evaluation(4) == expected


@pytest.mark.parametrize(
    "output",
    [
        "val 3; test 10; val 1; test 20; val 2; test 30",
        "test 10; val 3; test 20; val 1; test 30; val 2",
        "val 3; test 10; val 1; test 20; val 2",
        "val 3; test 10; val 1; test 20; val 2; test 30; test 99",
        "val 3; val 1; val 2; test 20",
        "test 0; val 3; val 1; val 2; test 20",
        "val 3; val 1; val 2; best val 1 test 20",
        "test 99; val 3 test 10; val 1 test 20; val 2 test 30; test 99",
        "untrained test 0; val 3; test 10; val 1; test 20; val 2",
        "untrained test 0; val 3; test 10; val 1; test 20; val 2; test 30",
        "test 10; val 3; test 20; val 1; test 30; val 2; final test 99",
        "epoch 0 val 0; test 0; epoch 1 val 3; test 10; epoch 2 val 1; test 20; epoch 3 val 2; test 30",
        "test 0; epoch 0 val 0; test 10; epoch 1 val 3; test 20; epoch 2 val 1; test 30; epoch 3 val 2",
        "epoch 1 val 3; epoch 2 val 1; epoch 3 val 2; epoch 2 test 20; epoch 3 test 30",
    ],
)
def test_test_score_of_best_epoch_is_found(output):
    rules = build_rules(3)
    assert find_test_score(read_output(output, rules), rules) == 20


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("test 0; val 3; test 10; val 1; test 20; val 2; test 30", "the epoch of each value is ambiguous"),
        ("val 3; test 10; val 1; val 2; test 30", "for its best epoch, 2"),
        ("val 3; val 1; val 2", "did not report test"),
    ],
)
def test_raises_if_best_epoch_test_score_is_missing_or_ambiguous(output, message):
    rules = build_rules(3)
    with pytest.raises(TrialError, match=message):
        find_test_score(read_output(output, rules), rules)


@given(
    losses=st.lists(st.integers(1, 9), min_size=2, max_size=8),
    numbering=st.sampled_from(["from 0", "from 1", "every other", "fractional"]),
    schedule=st.sampled_from(["inline", "after", "before", "on improvement"]),
    has_initial_evaluation=st.booleans(),
    has_final_evaluation=st.booleans(),
    repeat_count=st.integers(1, 2),
)
def test_simulated_script_gives_its_true_curve_and_test_score(
    losses, numbering, schedule, has_initial_evaluation, has_final_evaluation, repeat_count
):
    interval = {"every other": 2, "fractional": 1 / len(losses)}.get(numbering, 1)
    curve = {round(number * interval, 6): loss for number, loss in enumerate(losses, start=1)}
    offset = numbering == "from 0"
    lines = [f"epoch {0 - offset} val 0", "untrained test 0"] * has_initial_evaluation
    for index, (epoch, loss) in enumerate(curve.items()):
        test_line, is_best = f"test {100 + index}", all(loss < earlier for earlier in losses[:index])
        lines += [test_line] * (schedule == "before")
        lines += [f"epoch {epoch - offset} val {loss} {test_line * (schedule == 'inline')}"] * repeat_count
        lines += [test_line] * (schedule == "after" or (schedule == "on improvement" and is_best))
    lines += [f"epoch {max(curve) - offset} val -1"] * has_final_evaluation
    rules = build_rules(round(max(curve)))
    timeline = read_output("; ".join(lines), rules)
    assert get_curve(timeline) == curve
    assert find_test_score(timeline, rules) == 100 + losses.index(min(losses))


def test_reports_of_training_steps_are_merged():
    timeline = Timeline(build_rules(2), None, ReportLog())
    for step in range(1000):
        timeline.add_report(Report(metrics={"train_loss": step}))
    timeline.add_report(Report(metrics={"loss": 1}))
    assert len(timeline.log.reports) == 2 and timeline.reading.evaluations[0].train == {"train_loss": 999}


def test_format_1_state_is_migrated():
    state = {
        "epochs": [{"loss": 3}, {"loss": 1}, {"loss": 2}],
        "with_epoch": {},
        "between": {"test": {"0": 10, "1": 20, "2": 30}},
        "ended": True,
    }
    rules = build_rules(3)
    timeline = Timeline(rules, None, ReportLog.model_validate_json(json.dumps(state)))
    assert (get_curve(timeline), timeline.log.is_finished) == ({1: 3, 2: 1, 3: 2}, True)
    assert find_test_score(timeline, rules) == 20
