"""Values in the syntax of Python or of another tool are rejected, and similar literal values are kept."""

import re

import pytest

from orchestrator import InputError
from orchestrator.study.loader import load_study
from tests.support import BASE_STUDY

CLASS_TASK, SCRIPT_TASK = "toy.py:Toy", "{command: 'python train.py {args}'}"
TEMPLATES = [
    "config:\n  x: VALUE",
    "config: {a: {x: VALUE}}",
    "config: {x: [VALUE]}",
    "space:\n  x:\n    - 0\n    - VALUE",
    "space: {x: {choices: [{y: VALUE}, {y: 0}]}}",
    "vary:\n  x:\n    - 0\n    - VALUE",
    "arms:\n  a:\n    config:\n      x: VALUE",
    "profiles:\n  p:\n    datasets:\n      d:\n        config:\n          x: VALUE",
]
FOREIGN_STRINGS = [
    *["(64, 32)", "(64,)", "((1, 2), (3, 4))", "range(1, 5)", "list(range(5))", "1..5", "None", "1,000"],
    *["loguniform(1e-4, 1e-1)", "tune.choice([1, 2])", "np.logspace(-4, -1, 4)", "interval(0,1)", "np.inf"],
    *["2**i for i in range(4)", "10_000", "2**10", "1/3", "0,001", "inf", "1e−3", "“adam”"],
]
FOREIGN_MAPPINGS = [
    "{low: 0.01, high: 1.0}",
    "{min: 1, max: 5, step: 2}",
    "{values: [1, 2]}",
    "{choices: [1, 2]}",
    "{grid_search: [1, 2]}",
    "{_type: choice, _value: [1, 2]}",
    "{distribution: log_uniform_values, min: 0.1, max: 1}",
    "{distribution: normal, mu: 0, sigma: 1}",
]


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, overrides=(), task=CLASS_TASK):
        path = tmp_path / "s.yaml"
        path.write_text(f"task: {task}\nobjective: {{metric: loss, mode: min}}\n{text}\n", encoding="utf-8")
        return load_study(path, overrides=overrides).study.cells[0]

    return write_and_load


@pytest.mark.parametrize("value", FOREIGN_STRINGS + FOREIGN_MAPPINGS)
def test_foreign_value_is_rejected_in_every_section(load_text, value):
    for template in TEMPLATES:
        with pytest.raises(InputError, match=r"s\.yaml:\d+: "):
            load_text(template.replace("VALUE", value))
    for key in ("config.x", "arms.a.config.x"):
        with pytest.raises(InputError, match=r"^--set "):
            load_text("", [f"{key}={value}"])


@pytest.mark.parametrize("value", FOREIGN_STRINGS)
def test_quoted_string_is_kept(load_text, value):
    assert load_text(f"config: {{x: '{value}'}}").config == {"x": value}
    assert load_text("", [f'config.x="{value}"']).config == {"x": value}
    assert load_study(BASE_STUDY | {"config": {"x": value}}).study.cells[0].config == {"x": value}


@pytest.mark.parametrize(
    "value",
    [
        *[
            "none",
            "l2",
            "1.2.3",
            "../data",
            "2020/01/02",
            "2020_01",
            "1:30",
            "10-20",
            "7B",
            "resnet(18)",
            "a,b",
        ],
        *["(a|b)+", "train[:10%]", "a photo of a cat (small), ready for use in print", "${model.lr}"],
    ],
)
def test_ordinary_string_needs_no_quotes(load_text, value):
    assert load_text(f"config:\n  x: {value}").config == {"x": value}


@pytest.mark.parametrize("value", ["0,1", "0.9,0.999", "inf", "8/255", "10_000", "no"])
def test_script_receives_command_line_syntax_unquoted(load_text, value):
    assert load_text(f"config:\n  x: {value}", task=SCRIPT_TASK).config == {"x": value}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{x: !!map {low: 0, high: 1}}", {"x": {"low": 0, "high": 1}}),
        ("{x.min: 0, x.max: 1}", {"x": {"min": 0, "max": 1}}),
        ("{clip: {low: 0, high: 1}}", {"clip": {"low": 0, "high": 1}}),
        ("{normalize: {min: 0, max: 255}}", {"normalize": {"min": 0, "max": 255}}),
        ("{min: 0, max: 1}", {"min": 0, "max": 1}),
        ("{x: {distribution: normal, std: 1}}", {"x": {"distribution": "normal", "std": 1}}),
        ("{x: {keys: [1], values: [2]}}", {"x": {"keys": [1], "values": [2]}}),
        ("{é: é, x: [64,128, 256], y: [0,1], z: }", {"é": "é", "x": [64, 128, 256], "y": [0, 1], "z": None}),
        ("{x: [no, fp16], y:}", {"x": ["no", "fp16"], "y": None}),
    ],
)
def test_ordinary_config_is_kept(load_text, text, expected):
    assert load_text(f"config: {text}").config == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("space:\n  x: [(64, 32), (128, 64)]", "[[64, 32], [128, 64]]"),
        ("space:\n  opt:\n    - {name: sgd, lr: {low: 0.01, high: 1.0}}", "when: {opt.name: sgd}"),
        ("space: {x: [low: 1, high: 5]}", "{low: 1, high: 4}"),
        ("space: {x: [1, 2, ..., 9]}", "{low: 1, high: 4}"),
        ("space: {x: [1-5]}", "{low: 1, high: 4}"),
        ("space: {x: 1 to 5}", "{low: 1, high: 4}"),
        ("space: {x: [1e-4, 1e-1, log-uniform]}", "log: true"),
        ("space: {x: [Adam(lr=1, eps=2)]}", "A comma ends an item"),
        ("# é\r\nspace: {é: [1,500, 2,500]}", "each comma separates two items"),
        ("space: {x: {low: 1, high: 10,000}}", "'000' is a key with no value"),
        ("space: {x: {low: 1, high: 9, log}}", "'log' is a key with no value"),
        ("space: {x: {low: 1, high: 9, log:true}}", "'log:true' is a key with no value"),
        ("space:\n  x: tune.loguniform(1e-4, 1e-1)", "log: true"),
        ("space: {x: {type: range, bounds: [1, 2]}}", "another tool's syntax"),
        ("space: {dropout: {values: [0.1, 0.2]}}", "W&B's syntax. Write dropout: [0.1, 0.2]."),
        ("space: {x: {distribution: log_uniform, min: -9, max: -2}}", "natural logarithms"),
        ("space: {dropout.values: [0.1, 0.2]}", "Write dropout: [...]"),
        ("vary: {dropout.values: [0.1, 0.2]}", "Write dropout: [...]"),
        ("vary: {attention: [on, off]}", "true or false"),
        ("config: {augment: no}", "true or false"),
        ("config: {x: {1, 2}}", "a key with no value"),
        ("program: train.py\nmethod: bayes", "W&B sweep"),
        ("parameters: {x: {values: [1]}}", "W&B sweep"),
    ],
)
def test_error_shows_study_syntax(load_text, text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        load_text(text)


@pytest.mark.parametrize(
    "override", ["config.x=0.1,0.01", "config.x=a,b", "space.x=a,b", "space.x.choices=[3]"]
)
def test_hydra_sweep_and_choices_suffix_are_rejected_in_override(load_text, override):
    with pytest.raises(InputError, match=r"To try each value|would set the nested key"):
        load_text("space: {x: [1, 2]}", [override], task=SCRIPT_TASK)


def test_key_named_values_is_searched_if_config_declares_it(load_text):
    cell = load_text("config: {attention.values: true}\nspace: {attention.values: [true, false]}")
    assert cell.build_config({"attention.values": False}) == {"attention": {"values": False}}


@pytest.mark.parametrize(
    ("entry", "expected_description"),
    [
        ("{values: [a, 1]}", 'choice of ["a", 1]'),
        ("{min: 1, max: 5}", "integer from 1 to 5, step 1"),
        ("{min: 0.0, max: 1}", "float from 0.0 to 1.0"),
        ("{distribution: uniform, min: 1, max: 5}", "float from 1.0 to 5.0"),
        ("{distribution: log_uniform_values, min: 1e-5, max: 1}", "float from 1e-05 to 1.0, log scale"),
    ],
)
def test_hint_for_wandb_entry_has_same_meaning(load_text, entry, expected_description):
    with pytest.raises(InputError) as exception_info:
        load_text(f"space: {{x: {entry}}}")
    hint = re.search(r"Write (x: .*?[]}])", str(exception_info.value))[1]
    assert load_text(f"space: {{{hint}}}").space.parameters[0].description == expected_description
