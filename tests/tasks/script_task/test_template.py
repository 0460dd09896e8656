"""Config values round-trip through argparse and Hydra."""

import argparse

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.tasks.script_task.expansion import expand_template
from orchestrator.tasks.script_task.options import validate_distinct_configs
from orchestrator.tasks.script_task.template import TemplateError, split_command

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
STRINGS = st.text("ab -=,+'\"\\$;*[]{}:1e.é/", max_size=8) | st.sampled_from(["true", "null", "1e3", "NaN"])
SCALARS = st.none() | st.booleans() | st.integers() | NUMBERS | STRINGS


@given(NUMBERS, STRINGS.filter(lambda string: string != "--"), st.booleans(), st.lists(NUMBERS, max_size=3))
def test_argparse_arguments_round_trip(rate, name, flag, sizes):
    parser = argparse.ArgumentParser()
    parser.add_argument("--model.rate", type=float)
    parser.add_argument("--name")
    parser.add_argument("--flag", action="store_true")
    parser.add_argument("--sizes", type=float, nargs="*")
    parser.add_argument("--unset", default="default")
    config = {"model": {"rate": rate}, "name": name, "flag": flag, "sizes": sizes, "unset": None}
    parsed = vars(parser.parse_args(expand_template(["{args}"], config, {}, "argparse")))
    assert parsed == {"model.rate": rate, "name": name, "flag": flag, "sizes": sizes, "unset": "default"}


@given(SCALARS | st.lists(SCALARS | st.fixed_dictionaries({"k": SCALARS}), max_size=3), STRINGS)
def test_hydra_overrides_round_trip(value, directory):
    config = {"model": {"value": value}, "explicit": value}
    arguments = expand_template(
        ["{args}", "renamed={explicit}", "out={folder}/best"], config, {"folder": directory}, "hydra"
    )
    parsed = {
        override.key_or_group: override.value()
        for override in OverridesParser.create().parse_overrides(arguments)
    }
    assert repr(parsed) == repr({"model.value": value, "renamed": value, "out": f"{directory}/best"})


def test_value_is_one_argument_and_is_passed_once():
    arguments = split_command("train {data} --tag 'a {{b}} {model.size}' \\\n  {args} --seed={seed}")
    config = {"data": "my data; rm {seed}", "model": {"size": 3, "deep": False}}
    expected = ["train", "my data; rm {seed}", "--tag", "a {b} 3", "--model.deep=false", "--seed=7"]
    assert expand_template(arguments, config, {"seed": 7}, "equals") == expected


def expand_command(command, config, style="argparse", *, is_test=False):
    builtin_values = {"folder": "a=b", "arm": "full"} | ({"split": "val"} if is_test else {})
    return " ".join(expand_template(split_command(command), config, builtin_values, style, is_test=is_test))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("app.py {args} x=runs/{folder}", "app.py o=sgd o.lr=1 x='runs/a=b'"),
        ("app.py {args} x=[{folder}/1,{arm}] y=1e-{o.lr}", "app.py o=sgd x=['a=b/1',full] y=1e-1"),
        ("env A={folder} app.py optimizer={o} {args}", "env A=a=b app.py optimizer=sgd o.lr=1"),
    ],
)
def test_hydra_group_and_quoting(command, expected):
    assert expand_command(command, {"o": "sgd", "o.lr": 1}, "hydra") == expected


@pytest.mark.parametrize(
    ("command", "style", "is_test", "message"),
    [
        ("train.py {args} --model-name b", "argparse", False, "overrides the config's model_name: a"),
        ("train.py {args} --model_name={folder}", "equals", False, "overrides"),
        ("train.py {args} ++model_name=b", "hydra", False, "overrides"),
        ("train.py --model_name {folder} {args}", "argparse", True, "Move the option after {args}"),
        ("train.py +model_name={folder} {args}", "hydra", False, "has no effect"),
        ("train.py {args} --split {split}", "argparse", False, "only in task.test"),
        ("train.py {args} --epoch {best_epoch}", "argparse", False, "only in task.test"),
    ],
)
def test_ineffective_option_is_rejected(command, style, is_test, message):
    with pytest.raises(TemplateError, match=message):
        expand_command(command, {"model_name": "a"}, style, is_test=is_test)


@pytest.mark.parametrize(
    ("command", "is_test", "expected"),
    [
        ("train.py --name b {args}", False, "train.py --name b --name a"),
        ("train.py {args} --name=a", False, "train.py --name a --name=a"),
        ("train.py {args} --name {folder}", True, "train.py --name a --name a=b"),
        ("launch --name {arm} train.py {args}", False, "launch --name full train.py --name a"),
    ],
)
def test_default_and_deliberate_override_are_accepted(command, is_test, expected):
    assert expand_command(command, {"name": "a"}, is_test=is_test) == expected


def test_config_key_overrides_new_builtin_placeholder():
    assert expand_command("train.py {arm} {split}", {"arm": "left", "split": 2}) == "train.py left 2"
    with pytest.raises(TemplateError, match="ambiguous"):
        expand_command("train.py {split}", {"split": 2}, is_test=True)


def test_placeholder_of_group_does_not_pass_nested_key():
    with pytest.raises(TemplateError, match=r"never passes o\.lr"):
        expand_command("train.py {o}", {"o": "sgd", "o.lr": 1})


def test_shell_script_cannot_distinguish_false_from_absent():
    validate_distinct_configs(["train.py", "{args}"], [{}, {"x": False}], "argparse")
    validate_distinct_configs(["run.sh", "{args}"], [{"x": True}, {"x": False}], "argparse")
    with pytest.raises(TemplateError, match="omits x: false"):
        validate_distinct_configs(["run.sh", "{args}"], [{}, {"x": False}], "argparse")
