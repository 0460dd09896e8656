"""Each parser returns the config's values, or the run stops."""

import argparse
import copy
import json
import pickle
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import click
import fire
import jsonargparse
import pytest
import typer
from absl import flags

from orchestrator.tasks.script_task.expansion import describe_arguments, expand_template
from orchestrator.tasks.script_task.runtime import channel
from orchestrator.tasks.script_task.runtime.parser_hooks import (
    absl_hook,
    argparse_hook,
    click_hook,
    consumption,
    fire_hook,
    jsonargparse_hook,
    option_reads,
)
from orchestrator.tasks.script_task.template import split_command

BOTH_STYLES = pytest.mark.parametrize("style", ["argparse", "equals"])


class AbortError(BaseException):
    pass


@pytest.fixture
def send_config(monkeypatch, tmp_path, capsys):
    """Install the hooks in this process, and return a function that sets its command line."""

    def raise_abort(message):
        raise AbortError(message)

    for hook, module, owner, names in [
        (
            argparse_hook,
            argparse,
            argparse.ArgumentParser,
            ["parse_known_args", "parse_known_intermixed_args"],
        ),
        (jsonargparse_hook, jsonargparse, jsonargparse.ArgumentParser, ["parse_args"]),
        (absl_hook, flags, flags.FlagValues, ["__call__"]),
        (fire_hook, fire.core, fire.core, ["_MakeParseFn"]),
        (click_hook, click.core, click.Command, ["parse_args"]),
        (click_hook, typer._click.core, typer._click.core.Command, ["parse_args"]),
    ]:
        for name in names:
            monkeypatch.setattr(owner, name, getattr(owner, name))
        hook.patch_module(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(channel, "abort_run", raise_abort)
    monkeypatch.setattr(channel, "get_channel_directory", lambda: tmp_path)

    def set_command_line(config, style="argparse", command="train.py {args}", *, is_test=False):
        parameters = (split_command(command), config, {"folder": "out", "seed": 1}, style)
        settings = json.dumps({"arguments": describe_arguments(*parameters, is_test=is_test)})
        monkeypatch.setattr(channel, "read_settings", lambda: json.loads(settings))
        monkeypatch.setattr(sys, "argv", expand_template(*parameters, is_test=is_test))
        monkeypatch.setattr(sys, "orig_argv", ["python", *sys.argv])
        consumption.discard_states()

    yield set_command_line
    vars(argparse.Namespace())  # ends the observation of reads
    consumption.discard_states()
    assert "cannot inspect" not in capsys.readouterr().err


def parse_boolean(text):
    return {"true": True, "false": False}[text.lower()]


def build_parser(*definitions):
    parser = argparse.ArgumentParser()
    for names, settings in definitions:
        parser.add_argument(*names.split(), **settings)
    return parser


def parse_arguments(*definitions):
    return vars(build_parser(*definitions).parse_args())


@BOTH_STYLES
@pytest.mark.parametrize("value", [True, False])
@pytest.mark.parametrize("default", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"action": "store_true"},
        {"action": argparse.BooleanOptionalAction},
        {"type": bool},
        {"type": int},
        {"type": parse_boolean},
        {"type": parse_boolean, "nargs": "?", "const": True},
        {},
    ],
)
def test_argparse_receives_boolean(send_config, settings, default, value, style):
    send_config({"x": value}, style)
    assert parse_arguments(("--x", settings | {"default": default})) == {"x": value}


@BOTH_STYLES
@pytest.mark.parametrize(
    ("config", "definitions", "expected"),
    [
        ({"x": False}, [("--no-x", {"action": "store_false", "dest": "x"})], False),
        ({"no-x": False}, [("--no-x", {"action": "store_false", "dest": "x"})], True),
        ({"no-x": True}, [("--no-x", {"action": "store_false", "dest": "x"})], False),
        ({"no-x": False}, [("--x", {"action": argparse.BooleanOptionalAction, "default": False})], True),
        ({"--x": True}, [("--x", {"action": "store_false"})], False),
        (
            {"x": False},
            [
                ("--x", {"action": "store_true", "default": None}),
                ("--off", {"action": "store_false", "dest": "x"}),
            ],
            False,
        ),
        ({"x": False}, [("--x", {"default": "True"})], "False"),
        ({"x": False}, [("--x", {"default": "yes", "choices": ["yes", "no"]})], "no"),
        ({"x": None}, [("--x", {"type": float})], None),
        ({"x": 1, "parent": None}, [("--x", {"type": int})], 1),
        ({"x": [1, 2]}, [("--x", {"type": int, "nargs": "+"})], [1, 2]),
        ({"x": []}, [("--x", {"type": int, "nargs": "+", "default": [1]})], []),
        ({"x": [1, 2]}, [("--x", {"type": int, "action": "append"})], [1, 2]),
        ({"x": [1, 2]}, [("--x", {"type": json.loads})], [1, 2]),
        ({"x": ["a", "b"]}, [("--x", {"type": lambda text: text.split(",")})], ["a", "b"]),
        ({"x": "A"}, [("--x", {"type": str.lower})], "a"),
        ({"x": "a"}, [("--x", {"type": Path})], Path("a")),
        ({"x": 50}, [("--x", {"type": lambda text: int(text) / 100})], 0.5),
        ({"lea": 2}, [("--learning", {"type": int, "dest": "x"})], 2),
    ],
)
def test_argparse_receives_value(send_config, tmp_path, config, definitions, expected, style):
    send_config(config, style)
    assert parse_arguments(*definitions) == {"x": expected}
    assert consumption.describe_ignored_key(tmp_path) is None


@pytest.mark.parametrize(
    ("value", "style", "settings", "message"),
    [
        (0.5, "argparse", {"type": lambda text: int(float(text))}, "x: 0.5, sent as '--x 0.5'.* as 0"),
        ("false", "argparse", {"type": bool}, "parsed it as True"),
        (False, "argparse", {"default": "cosine"}, "cannot be set to false"),
        (False, "equals", {}, "boolean type"),
        (True, "argparse", {"action": "store_false"}, "store_false"),
        (None, "argparse", {"default": 1.0}, "To pass None, add --x={x}"),
        ([1, 2], "argparse", {"type": int}, "takes one value"),
        ([1, 2], "equals", {"type": list}, "takes one value"),
    ],
)
def test_argparse_misparsed_value_stops_run(send_config, value, style, settings, message):
    send_config({"x": value}, style)
    with pytest.raises(AbortError, match=message):
        parse_arguments(("--x", settings))


def test_placeholder_passes_none_and_false(send_config, capsys):
    send_config({"x": None, "y": False}, command="train.py --x={x} --y {y}")
    parsed = parse_arguments(("--x", {"type": float, "default": 1.0}), ("--y", {"type": bool}))
    assert parsed == {"x": None, "y": False}
    assert "orchestrator: assigned None to the parsed option, because 'x' is null" in capsys.readouterr().err


def test_two_spellings_of_one_option(send_config):
    definition = ("-m --model", {})
    send_config({"model": "a"}, command="train.py -m default {args}")
    assert parse_arguments(definition) == {"model": "a"}
    send_config({"model": "a"}, command="train.py {args} -m {folder}", is_test=True)
    assert parse_arguments(definition) == {"model": "out"}
    for command, is_test in [("train.py {args} -m b", False), ("train.py -m {folder} {args}", True)]:
        send_config({"model": "a"}, command=command, is_test=is_test)
        with pytest.raises(AbortError, match="has no effect"):
            parse_arguments(definition)


def test_false_overrides_flag_before_args(send_config):
    send_config({"x": False}, command="train.py --x {args}")
    assert parse_arguments(("--x", {"action": "store_true"})) == {"x": False}


@pytest.mark.parametrize("command", ["train.py fit {args}", "train.py {args} fit"])
def test_subparser_and_parent_receive_false(send_config, tmp_path, command):
    send_config({"x": False, "y": False}, command=command)
    parser = build_parser(("--x", {"action": argparse.BooleanOptionalAction, "default": True}))
    subparser = parser.add_subparsers().add_parser("fit")
    subparser.add_argument("--y", action=argparse.BooleanOptionalAction, default=True)
    assert vars(parser.parse_args()) == {"x": False, "y": False}
    assert consumption.describe_ignored_key(tmp_path) is None


def test_key_is_ignored_until_partial_parser_consumes_it(send_config, tmp_path):
    send_config({"a": 1, "b": 2, "x": False})
    _, unknown_arguments = build_parser(("--a", {})).parse_known_args()
    _, unknown_arguments = build_parser(("--b", {})).parse_known_args(unknown_arguments)
    assert "the config has x: false" in consumption.describe_ignored_key(tmp_path)
    parser = build_parser(("--x", {"action": argparse.BooleanOptionalAction, "default": True}))
    assert parser.parse_args(unknown_arguments).x is False
    assert consumption.describe_ignored_key(tmp_path) is None


def test_script_may_read_unknown_arguments_itself(send_config, tmp_path):
    send_config({"a": 1})
    _, unknown_arguments = build_parser().parse_known_args()
    assert "the config has a: 1" in consumption.describe_ignored_key(tmp_path)
    assert ["other.py"] + unknown_arguments == ["other.py", "--a", "1"]  # noqa: RUF005
    assert consumption.describe_ignored_key(tmp_path) is None


def test_launcher_and_unrelated_parses_are_not_observed(send_config, tmp_path):
    flag = ("--x", {"action": argparse.BooleanOptionalAction, "default": True})
    send_config({"a": 1, "x": False, "y": False}, command="run.sh {args}")
    assert build_parser(flag).parse_args([]).x is True
    sys.argv[:1] = ["torchrun", "train.py"]
    parsed = parse_arguments(flag, ("script", {}), ("arguments", {"nargs": argparse.REMAINDER}))
    assert parsed == {"x": True, "script": "train.py", "arguments": ["--a", "1"]}
    send_config({"x": False, "y": False}, command="train.py {args} --seed {seed}")
    sys.argv[0] = "prepare.py"
    assert parse_arguments(flag, ("--seed", {}))["x"] is True
    assert consumption.describe_ignored_key(tmp_path) is None


@BOTH_STYLES
def test_hf_argument_parser_receives_values(send_config, style):
    from transformers.hf_argparser import HfArgumentParser

    @dataclass
    class Arguments:
        use_cache: bool = True
        tf32: bool | None = None
        fp16: bool = False
        sizes: list[int] = field(default_factory=list)

    config = {"use_cache": False, "tf32": False, "fp16": True, "sizes": [1, 2]}
    send_config(config, style)
    assert HfArgumentParser(Arguments).parse_args_into_dataclasses() == (Arguments(**config),)


CONFIG = {"augment": False, "deep": True, "sizes": [1, 2], "clip": None, "rate": 0.5}


@dataclass
class Model:
    augment: bool = True
    deep: bool = False
    sizes: list[int] = field(default_factory=list)
    clip: float | None = 1.0
    rate: float = 0.0


def parse_with_jsonargparse():
    subparser = jsonargparse.ArgumentParser()
    subparser.add_class_arguments(Model)
    parser = jsonargparse.ArgumentParser()
    parser.add_subcommands().add_subcommand("fit", subparser)
    return parser.parse_args().fit.as_dict()


def parse_with_absl():
    flag_values = flags.FlagValues()
    flags.DEFINE_bool("augment", True, "", flag_values)
    flags.DEFINE_bool("deep", False, "", flag_values)
    flags.DEFINE_multi_integer("sizes", [3], "", flag_values=flag_values)
    flags.DEFINE_float("clip", 1.0, "", flag_values=flag_values)
    flags.DEFINE_float("rate", 0.0, "", flag_values=flag_values)
    flag_values(sys.argv)
    return flag_values.flag_values_dict()


def parse_with_fire():
    def fit(augment=True, deep=False, sizes=(), clip=1.0, rate=0.0):
        return locals()

    return fire.Fire({"fit": fit})


def parse_with_click():
    @click.command()
    @click.option("--augment/--no-augment", default=True)
    @click.option("--deep", is_flag=True)
    @click.option("--sizes", type=int, multiple=True)
    @click.option("--clip", default=1.0)
    @click.option("--rate", default=0.0)
    def fit(**values):
        return values | {"sizes": list(values["sizes"])}

    return click.Group(commands=[fit])(standalone_mode=False)


def parse_with_typer():
    app = typer.Typer()
    app.callback()(lambda: None)

    @app.command()
    def fit(
        sizes: Annotated[list[int], typer.Option()],
        augment: bool = True,
        deep: bool = False,
        clip: float | None = 1.0,
        rate: float = 0.0,
    ):
        return locals()

    return typer.main.get_command(app)(standalone_mode=False)


@BOTH_STYLES
@pytest.mark.parametrize(
    "parse", [parse_with_jsonargparse, parse_with_absl, parse_with_fire, parse_with_click, parse_with_typer]
)
def test_library_receives_values(send_config, tmp_path, parse, style):
    send_config(CONFIG, style, "train.py fit {args} --clip={clip}")
    assert parse() == CONFIG
    assert consumption.describe_ignored_key(tmp_path) is None
    send_config(CONFIG | {"clip": 2.0, "typo": False}, "argparse", "train.py fit {args}")
    parse()
    assert "the config has typo: false" in consumption.describe_ignored_key(tmp_path)
    send_config(CONFIG, style, "train.py fit {args}")
    if parse in (parse_with_jsonargparse, parse_with_fire):  # their syntax has a null value
        assert parse() == CONFIG
    else:
        with pytest.raises(AbortError, match=r"clip: null.* parsed it as 1\.0"):
            parse()


@BOTH_STYLES
def test_absl_list_flag_receives_items(send_config, style):
    send_config({"sizes": [1, 2]}, style)
    flag_values = flags.FlagValues()
    flags.DEFINE_list("sizes", [], "", flag_values)
    flag_values(sys.argv)
    assert flag_values.sizes == ["1", "2"]


@pytest.mark.parametrize(
    ("read_options", "expected"),
    [
        (lambda arguments: (arguments.rate, repr(arguments)), ["weight-decay"]),
        (lambda arguments: (arguments.rate, getattr(arguments, "weight_decay", 0)), []),
        *((function, []) for function in (vars, copy.copy, copy.deepcopy, pickle.dumps, dir)),
    ],
)
def test_unread_options_are_listed(send_config, tmp_path, read_options, expected):
    send_config({"rate": 1, "weight-decay": 2})
    read_options(build_parser(("--rate", {}), ("--weight-decay", {})).parse_args())
    assert option_reads.list_unread_keys(tmp_path / option_reads.LOG_FILE) == expected
