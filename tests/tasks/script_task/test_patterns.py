"""A pattern locates a number, which is then read whole."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.tasks.script_task.reports import parse_line
from orchestrator.tasks.script_task.runtime.patterns import compile_line_filter, extract_number

GROUPS = [r"([0-9.]+)", r"([\d.]+)", r"(\S+)", r"([^,\]]+)", r"([-+\d.e]+)", r"(-?\d+\.?\d*)"]


@given(
    st.floats(),
    st.sampled_from(GROUPS),
    st.sampled_from(["{!r}", "{:.4f}", "{:.3e}", "{:g}", "{:+.2E}"]),
    st.sampled_from(["", ", top-1 0.5", " (best -1e-3)", "]"]),
)
def test_printed_number_equals_python_parse(value, group, number_format, suffix):
    text = number_format.format(value)
    suffix = "" if suffix.startswith(" ") and "^" in group else suffix
    actual = extract_number(f"val_loss={group}", f"INFO 2027-01-09 lr=1e-05 val_loss={text}{suffix}")
    assert actual == float(text) or (math.isnan(actual) and math.isnan(value))


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        (r"loss=([0-9.]+), acc", "loss=7.5e-05, acc=0.9", 7.5e-05),
        (r"loss (\d+\.\d+)", "loss 1e-05", 1e-05),
        (r"lr [0-9.]+ loss ([0-9.]+)", "lr 1e-05 loss 0.25", 0.25),
        (r"top-1 ([0-9.]+)%", "top-1 inf%", math.inf),
        (r"loss.*?([0-9.]+)", "loss: -0.5", -0.5),
        (r"loss.*(\d)", "loss: 12.75", 12.75),
        (r"loss -([0-9.]+)", "loss -0.5", 0.5),
        (r"loss-([0-9.]+)", "loss-0.5", 0.5),
        (r"loss: (\S+)", "loss: −0.5.", -0.5),
        (r"loss: (\S+)", "loss: tensor(0.5, device='cuda:0')", 0.5),
        (r"'loss': (\S+)", "{'loss': np.float64(0.5), 'epoch': 1}", 0.5),
        (r"'loss': (\S+)", "{'loss': '0.5', 'epoch': '1'}", 0.5),
        (r"^(\d+),", "3,0.5,0.7", 3),
        (r"Acc\.([\d.]+)", "Acc.91.25", 91.25),
        (r"loss\.+([\d.]+)", "loss.....0.53", 0.53),
        (r"Epoch (\d+)", "Epoch 3/10", 3),
        (r"loss ([0-9.]+)", "loss information follows", None),
    ],
)
def test_number_is_read_whole(pattern, line, expected):
    assert extract_number(pattern, line) == expected


@pytest.mark.parametrize(
    ("pattern", "line"),
    [(r"loss (\S+)", "loss ?"), (r"loss (\S+)", "loss 3/10"), (r"loss ([0-9.]+)", "loss 1,234.5")],
)
def test_rejects_anything_but_one_number(pattern, line):
    with pytest.raises(ValueError, match="expected a number"):
        extract_number(pattern, line)


PATTERN_PARTS = [
    "ab",
    "c",
    " ",
    r"\|",
    r"\d",
    "[a)|]",
    "[^]b]",
    "(?:a|bc)",
    "(a(b))?",
    "c?",
    "b*",
    "a+",
    "c{0,2}",
    "|",
    ".",
]


@given(st.lists(st.sampled_from(PATTERN_PARTS), max_size=6).map("".join), st.data())
def test_line_filter_accepts_every_match(pattern, data):
    line = data.draw(st.from_regex(re.compile(pattern), fullmatch=True))
    assert compile_line_filter([pattern]).search(line)


def test_line_filter_rejects_line_without_literal():
    assert not compile_line_filter([r"\| val\s+loss: (\S+)"]).search("step 3 train loss 0.5")


def test_line_is_read_in_its_final_state():
    report = parse_line("loss 9\r\x1b[1mloss 0.5,\x1b[0m\r", {"loss": r"loss (\S+)"}, "loss")
    assert (report.metrics, report.hidden_metrics) == ({"loss": 0.5}, [{"loss": 9}])
