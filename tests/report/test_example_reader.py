import math

import numpy as np
import pandas as pd
import pytest
import torch

import orchestrator
from orchestrator.base.example_scores import FILE_NAME, export_example_path
from orchestrator.report.example_reader import MalformedFileError, read_example_scores


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, lambda values: pd.Series(values)[:]])
def test_logged_examples_are_summed_by_group(tmp_path, convert):
    scores = {"loss": [1.0, math.nan, 3.0, 5.0], "accuracy": [True, False, True, True]}
    with export_example_path(tmp_path):
        orchestrator.log_examples({"loss": [0.0]})
        orchestrator.log_examples(
            {name: convert(values) for name, values in scores.items()},
            groups=convert([7, 7, 2, 7]),
            weights={"loss": convert([2, 9, 1, 4])},
        )
    grouping, sums = read_example_scores(tmp_path / FILE_NAME, scores)
    assert (grouping.labels.to_pylist(), grouping.sizes.tolist()) == (["2", "7"], [1, 3])
    assert (sums["loss"].totals.tolist(), sums["loss"].weights.tolist()) == ([3, 22], [1, 6])
    assert (sums["accuracy"].totals.tolist(), sums["accuracy"].weights.tolist()) == ([1, 2], [1, 3])


def test_missing_scores_keep_their_rows(tmp_path):
    with export_example_path(tmp_path):
        orchestrator.log_examples({"loss": [None, torch.tensor(2.0), np.float32(3)]})
    _, sums = read_example_scores(tmp_path / FILE_NAME, ["loss"])
    assert (sums["loss"].totals.tolist(), sums["loss"].example_count) == ([0, 2, 3], 2)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ([1.0], {}, "scores must be a non-empty mapping"),
        ({"loss": 0.5}, {}, "'loss' must be a one-dimensional sequence"),
        ({"loss": np.ones((3, 1))}, {}, r"got ndarray of shape \(3, 1\)"),
        ({"loss": ["1"]}, {}, "reported a str as 'loss'"),
        ({"loss": [1, 2]}, {"groups": [1]}, "equal length.*'example_group': 1, 'loss': 2"),
        ({"loss": [1]}, {"weights": {"los": [1]}}, r"weights has the keys \['los'\]"),
    ],
)
def test_invalid_arguments_are_rejected_outside_test_evaluation(scores, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        orchestrator.log_examples(scores, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "1: expected a header"),
        (b"loss\n", "1: expected a row for each example"),
        (b"loss,example_grup\n1,a\n", "1: the column 'example_grup' .* Did you mean 'example_group'"),
        (b"example_group;loss\na;1\n", "1: expected commas between the columns, got ';'"),
        (b"loss,loss\n1,2\n", "1: the column 'loss' is repeated"),
        (b'example_group,loss\n"a\nb",1\n\nc,x\n', "5: column 'loss': .*invalid value 'x'"),
        (b"example_group,loss\na,1\n\nb\n", "4: Expected 2 columns, got 1"),
        (b"example_group,loss\na,1\n ,2\n", "3: example_group is empty"),
        (b"example_group,loss\na,1\n\xe9,2\n", "3: column 'example_group': .*UTF8"),
        (b"loss,example_weight\n1,1\n2,-1\n", "3: example_weight must be finite and >= 0"),
        (b"loss,example_weight:loss\n1,\n", "2: example_weight:loss must be finite"),
    ],
)
def test_malformed_file_error_names_line_and_cause(tmp_path, content, message):
    (path := tmp_path / FILE_NAME).write_bytes(content)
    with pytest.raises(MalformedFileError, match=f"^{message}"):
        read_example_scores(path, ["loss"])
