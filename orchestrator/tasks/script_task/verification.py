"""Compares the test command's score on the validation split with the score that was selected."""

import re

from orchestrator.base.metrics import Metrics
from orchestrator.tasks.trainable import TrialError, is_same_score

SPLIT_NAME = re.compile(r"(?<![a-z])(?:val|valid|validation|eval|dev|test)(?![a-z])")
PRINTED_DIGIT_COUNTS = range(3, 7)  # fewer digits could not tell two models apart


def find_objective_score(metrics: Metrics, objective_metric: str) -> float | None:
    """The test command may use another split's name for the objective, or none: test_loss for val_loss."""
    if objective_metric in metrics:
        return metrics[objective_metric]
    names = [name for name in metrics if _strip_split_name(name) == _strip_split_name(objective_metric)]
    if len(names) != 1:
        raise TrialError(
            f"with {{split}} set to val, the test command reported {', '.join(metrics)}; expected "
            f"{objective_metric}, so that its model can be verified"
        )
    return metrics[names[0]]


def _strip_split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", SPLIT_NAME.sub("", name.lower()))


def is_reproduced(expected: float | None, actual: float | None, *, is_printed: bool) -> bool:
    """If `is_printed`, one score may be the other with fewer digits."""
    if is_same_score(expected, actual):
        return True
    if not is_printed or expected is None or actual is None:
        return False
    return any(
        rounded in (round(exact, digit_count), float(f"{exact:.{digit_count}g}"))
        for rounded, exact in ((expected, actual), (actual, expected))
        for digit_count in PRINTED_DIGIT_COUNTS
    )
