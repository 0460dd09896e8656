import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.base.config_values import to_canonical_json
from orchestrator.study.loader import load_study
from orchestrator.study.model import Study
from orchestrator.tasks.class_task.inspection import inspect_class
from tests.support import BASE_STUDY

REQUIRED_KEYS_YAML = "task: toy.py:Toy\nobjective: {metric: loss, mode: min}\n"


@pytest.fixture
def load_yaml_study(project):
    def write_and_load(text, profiles=(), overrides=()):
        (project.path / "s.yaml").write_text(REQUIRED_KEYS_YAML + textwrap.dedent(text).lstrip("\n"))
        return load_study("s.yaml", profiles, overrides)

    return write_and_load


def index_cells(loaded_study):
    return {(cell.arm, cell.dataset) if cell.dataset else cell.arm: cell for cell in loaded_study.study.cells}


def test_minimal_study_uses_defaults(load_yaml_study):
    study = load_yaml_study("").study
    [cell] = study.cells
    assert (study.name, study.seed, study.final.seeds, study.select) == ("s", 0, 5, None)
    assert (cell.arm, cell.dataset, cell.epochs, cell.trials) == ("default", "", 1, 0)
    assert cell.search.model_dump() == {
        "trials": 16,
        "replicates": 1,
        "sampler": "auto",
        "pruner": "median",
        "parallel": 4,
        "grace": None,
    }


def test_layer_precedence_is_study_dataset_arm_arm_dataset(load_yaml_study):
    cells = index_cells(
        load_yaml_study("""
        epochs: 1
        patience: 3
        config: {m: {a: study, b: study, c: study, d: study, e: [1, 2]}}
        datasets:
          one: {epochs: 2, config: {m.b: dataset, m.c: dataset, m.d: dataset}}
          two:
        arms:
          plain:
          v1.5:
            patience: null
            config: {m.c: arm, m: {d: arm, e: null}}
            datasets: {one: {config: {m.d: both}}}
        """)
    )
    assert list(cells) == [("plain", "one"), ("plain", "two"), ("v1.5", "one"), ("v1.5", "two")]
    cell = cells["v1.5", "one"]
    assert cell.config == {"m": {"a": "study", "b": "dataset", "c": "arm", "d": "both", "e": None}}
    assert (cell.epochs, cell.patience, cells["plain", "two"].epochs, cells["plain", "two"].patience) == (
        2,
        None,
        1,
        3,
    )


def test_vary_pins_keys_and_resolves_conditions(load_yaml_study):
    cells = index_cells(
        load_yaml_study("""
        space:
          m.kind: [a, b, c]
          m.width: {choices: [1, 2], when: {m.kind: cnn}}
        vary: {m.kind: [mlp, cnn], flag: [true]}
        arms: {none: {space: null}, other: {space: {m.width: {low: 2, high: 9}, m.kind: null}}}
        """)
    )
    assert {arm: list(cell.space.parameters_by_key) for arm, cell in cells.items()} == {
        "m.kind=mlp,flag=true": [],
        "m.kind=cnn,flag=true": ["m.width"],
        "none": [],
        "other": ["m.width"],
    }
    assert cells["other"].space.parameters_by_key["m.width"].description == "integer from 2 to 9"


def test_arm_config_overrides_mapping_choices_and_reused_params(load_yaml_study):
    cells = index_cells(
        load_yaml_study("""
        space: {opt: [{name: sgd, lr: 1}, {name: adam, lr: 2}], x: [1, 2]}
        arms:
          last: {reuse: middle, config: {y: 1}}
          full: {epochs: 7, config: {opt.lr: 9}}
          middle: {reuse: full, config: {x: 0}}
        """)
    )
    params = {"opt": {"name": "adam", "lr": 2}, "x": 2}
    assert cells["full"].build_config(params) == {"opt": {"name": "adam", "lr": 9}, "x": 2}
    assert cells["last"].build_config(params) == {"opt": {"name": "adam", "lr": 9}, "x": 0, "y": 1}
    assert (cells["last"].reuse, cells["last"].epochs, cells["last"].trials) == ("full", 7, 0)


def test_choices_are_deduplicated_if_configs_are_equal(load_yaml_study):
    cells = index_cells(
        load_yaml_study("""
        config: {opt.beta: 0}
        space:
          opt: [{name: sgd, lr: 1}, {name: sgd, lr: 2}, {name: adam, lr: 2}, {name: adam, lr: 2, beta: 0}]
        arms:
          plain:
          rate fixed: {config: {opt.lr: 9}}
          all fixed: {config: {opt.lr: 9, opt.name: sgd}}
          rate searched: {space: {opt.lr: [3, 4]}}
          one choice has dependent:
            config: {opt.lr: 9}
            space: {x: {choices: [1, 2], when: {opt: [{name: sgd, lr: 2}]}}}
          both choices have dependent:
            config: {opt.lr: 9}
            space: {x: {choices: [1, 2], when: {opt: [{name: sgd, lr: 2}, {name: sgd, lr: 1}]}}}
        """)
    )
    for cell, expected_size in zip(cells.values(), [3, 2, 1, 4, 4, 3], strict=True):
        configs = [to_canonical_json(cell.build_config(point)) for point in cell.space.iter_points()]
        assert cell.space.size == len(configs) == len(set(configs)) == expected_size, cell.arm
    assert cells["all fixed"].trials == 0


def test_profiles_apply_before_overrides(load_yaml_study):
    loaded_study = load_yaml_study(
        """
        epochs: 2
        select: {top: 3}
        space: {o.lr: {low: 1e-4, high: 1e-2, log: true}, h: {low: 1, high: 9, step: 2}, removed: [1, 2]}
        arms: {v1.5: {}, old: {}}
        profiles:
          big:
            epochs: 50
            select: null
            space: {h: {low: 2, high: 4}, removed: null}
            arms: {old: null, cv: {space: null}}
        """,
        ["big"],
        [
            "epochs=60",
            "arms.v1.5.epochs=70",
            "space.o.lr.high=0.1",
            "config.d.path=a=b",
            "config.n=null",
            "space.p.q=[1, no]",
        ],
    )
    cells = index_cells(loaded_study)
    assert {arm: cell.epochs for arm, cell in cells.items()} == {"v1.5": 70, "cv": 60}
    assert loaded_study.study.select is None and not cells["cv"].space.parameters
    assert cells["cv"].config == {"d": {"path": "a=b"}, "n": None}
    assert {
        key: parameter.description for key, parameter in cells["v1.5"].space.parameters_by_key.items()
    } == {
        "o.lr": "float from 0.0001 to 0.1, log scale",
        "h": "integer from 2 to 4",
        "p.q": 'choice of [1, "no"]',
    }


@pytest.mark.parametrize("section", ["space", "vary"])
def test_override_is_rejected_if_no_cell_receives_it(load_yaml_study, section):
    text = f"{section}: {{x: [1, 2]}}"
    with pytest.raises(InputError, match=f"also set {section}.x to null"):
        load_yaml_study(text, overrides=["config.x=5"])
    [cell] = load_yaml_study(text, overrides=["config.x=5", f"{section}.x=null"]).study.cells
    assert cell.config == {"x": 5}


def test_override_adds_note_if_only_some_cells_receive_it(load_yaml_study):
    text = "space: {x: [1, 2]}\narms: {a: {}, b: {space: null}}"
    assert "also set space.x to null" in load_yaml_study(text, overrides=["config.x=5"]).notes[0]


def test_names_stay_strings_and_config_keys_keep_types(load_yaml_study):
    study = load_yaml_study(
        "config: {weights: {0: 1.0, 0.5: .inf}}\narms: {1.10: {}, no: {}}\nreport: {baseline: 1.10}"
    ).study
    assert study.arms == ["1.10", "no"] and study.report.baseline == "1.10"
    deserialized = Study.model_validate_json(study.model_dump_json())
    assert deserialized.cells[0].config == {"weights": {0: 1.0, 0.5: float("inf")}}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("epoch: 3", "s.yaml:3: epoch: unknown key. Did you mean 'epochs'?"),
        ("search:\n  trails: 3", "s.yaml:4: search.trails: unknown key. Did you mean 'trials'?"),
        ("trials: 3", "s.yaml:3: trials: unknown key. Move it under 'search'."),
        (
            "profiles:\n  p:\n    arms: {a: {confg: {}}}",
            "s.yaml:5: profiles.p.arms.a.confg: unknown key. Did you mean 'config'?",
        ),
        ("serch: null", "serch: unknown key. Did you mean 'search'?"),
        ("search: {sampler: tep}", "invalid value 'tep'. Did you mean 'tpe'?"),
        ("epochs: 0", "epochs: must be greater than or equal to 1, got 0"),
        ("arms: {a: {config: {lr:0.1}}}", "'lr:0.1' is parsed as a key with no value"),
        ("arms:\n  a:\n    space:", "s.yaml:5: arms.a.space: missing value. Use null to disable the search"),
        ("config: {w: [1, 2]}\nspace: {w.0: [3, 4]}", "cannot index into a list"),
        ("config: {w: [1, 2]}\narms: {a: {config: {w.0: 3}}}", "cannot index into a list"),
        ("epochs: true", "epochs: expected a number, got true"),
        ("final: 5", "final: expected a mapping (keys: seeds), got 5"),
        ("arms: [a, b]", "arms: expected a mapping"),
        ("arms: {a: 5}", "arms.a: expected a mapping"),
        ("timeout: soon", "a duration such as 90s"),
        ("resources: {gpu: 1.5}", "an integer or a fraction"),
        (
            "space:\n  x: {low: 0, high: 1}",
            "s.yaml:4: space.x: {low: 0, high: 1} is ambiguous. Use {low: 0.0",
        ),
        ("space: {x: {low: 3, high: 2}}", "expected low <= high, got low=3 and high=2"),
        ("space: {x: {low: 0.0, high: 2, log: true}}", "a log scale requires low > 0"),
        ("space: {x: {low: 1, high: 2, logg: true}}", "space.x.logg: unknown key. Did you mean 'log'?"),
        ("space: {x: {low: a, high: 2}}", "space.x.low: expected a number"),
        ("space: {x: {low: 1, high: .inf}}", "space.x.high: expected a number"),
        ("space: {x: []}", "expected 1 to 10,000 choices, got 0"),
        ("space: {x: [1, 1.0]}", "duplicate choice 1.0"),
        ("space: {x: 3}", "got 3. Move a constant value under 'config'"),
        ("space: {m: {h: [1, 2]}}", "nested in 'm', use the dotted path 'm.h'"),
        ("space: {kind: [a, b], x: {choices: [1, 2], when: {knd: a}}}", "Did you mean 'kind'?"),
        ("space: {k: [lstm, gru], x: {choices: [1, 2], when: {k: lstmm}}}", "Did you mean 'lstm'?"),
        (
            "space: {a: {choices: [1, 2], when: {b: 1}}, b: {choices: [1, 2], when: {a: 1}}}",
            "circular 'when' conditions",
        ),
        ("space: {a: {low: 0.0, high: 1.0}, b: {choices: [1], when: {a: 0.5}}}", "continuous range"),
        (
            "space: {x: {low: 0.0, high: 1.0}}\nsearch: {sampler: grid}",
            "s.yaml:4: search.sampler: grid requires a finite space",
        ),
        ("space: {x: {low: 1, high: 1000000}}\nsearch: {sampler: grid}", "exceed the limit of 100,000"),
        ("space: {x: {low: 1, high: 18}}\nsearch: {sampler: grid}", "Set search.trials to 18"),
        ("search: {pruner: null}", "s.yaml:3: search.pruner: null is ambiguous. Use none"),
        ("space: {x: {low: 1.0, high: 1.0000000000000002}}", "too close to sample"),
        ("space: {x: [1, 3], y: {choices: [1, 2], when: {x: '>2'}}}", "never equals the string '>2'"),
        ('vary: {"a.\\0": [1]}', "s.yaml:3: a string cannot contain a null character"),
        ('name: "\\ud800"', "s.yaml:3: invalid YAML: invalid escape sequence"),
        ('name: "\\UFFFFFFFF"', "s.yaml:3: invalid YAML: invalid escape sequence"),
        ("search: {trials: 1e9}", "exceeds the limit of 1,000,000"),
        (
            "vary: {" + ", ".join(f"k{index}: [1, 2, 3]" for index in range(30)) + "}",
            "exceed the limit of 2,000",
        ),
        ("config:\n  m.h: 1\n  m: {h: 2}", "s.yaml:5: config.m.h: duplicate key (first defined at s.yaml:4)"),
        ("arms: {full: {}, b: {reuse: ful}}", "unknown arm 'ful'. Did you mean 'full'?"),
        ("arms: {a: {reuse: b}, b: {reuse: a}}", "circular reuse: a -> b -> a"),
        ("arms: {a: {}, b: {reuse: a, space: {x: [1, 2]}}}", "not allowed in an arm that reuses 'a'"),
        ("arms: {a: {config: {x: 1}, space: {x: [1, 2]}}}", "set in both 'config' and 'space'"),
        ("space: {hidden: [1, 2]}\narms: {a: {space: {hiden: null}}}", "Did you mean 'hidden'?"),
        ("datasets: {springs: {}}\narms: {a: {datasets: {spring: {}}}}", "Did you mean 'springs'?"),
        (
            "arms: {full: {}}\nreport: {baseline: Full}",
            "s.yaml:4: report.baseline: unknown arm 'Full'. Did you",
        ),
        (
            "arms: {a: {}, full: {}}\nreport:\n  comparison_family:\n  - a\n  - Full",
            "s.yaml:7: report.comparison_family: unknown arm 'Full'. Did you mean 'full'?",
        ),
        ("arms: {a: {}}\nreport: {comparison_family: b}", "s.yaml:4: report.comparison_family: unknown arm"),
        ("arms: {a: {}}\nreport: {comparison_family: [a, a]}", "comparison_family: duplicate arm 'a'"),
        ("arms: {a: {}}\nreport: {baseline: a, comparison_family: [a]}", "'a' is the baseline"),
        (
            "arms: {a: {}, p: {published_results: {loss: 1}}}\nreport: {comparison_family: [p]}",
            "'p' is a published arm",
        ),
    ],
)
def test_invalid_study_error_includes_location_message_and_hint(load_yaml_study, text, expected_message):
    with pytest.raises(InputError) as exception_info:
        load_yaml_study(text)
    assert expected_message in str(exception_info.value)


@pytest.mark.parametrize(
    ("profiles", "overrides", "expected_message"),
    [
        (["papr"], [], "--profile papr: unknown profile. Did you mean 'paper'?"),
        (
            [],
            ["search.trails=4"],
            "--set search.trails=4: search.trails: unknown key. Did you mean 'trials'?",
        ),
        ([], ["config.color=#fff"], "missing value"),
        ([], ["config.\udcff=1"], "not printable"),
        ([], ["config.x=\udcff"], "invalid UTF-8"),
        ([], ["task={command: a, patterns: {loss: '(a{9999999999999})'}}"], "not a regular expression"),
        ([], ["epochs"], "expected KEY=VALUE"),
        ([], ["epochs=[1"], "--set epochs=[1: invalid YAML"),
        ([], ["arms.ful=null"], "Did you mean 'full'?"),
        ([], ["arms.Full.epochs=2"], "Did you mean 'full'?"),
        ([], ["objective=null"], "objective: required"),
    ],
)
def test_invalid_profile_or_override_raises_input_error(
    load_yaml_study, profiles, overrides, expected_message
):
    with pytest.raises(InputError) as exception_info:
        load_yaml_study("arms: {full: {}}\nprofiles: {paper: {epochs: 9}}", profiles, overrides)
    assert expected_message in str(exception_info.value)


STUDY_KEYS = st.sampled_from(
    [
        "config",
        "space",
        "vary",
        "arms",
        "datasets",
        "search",
        "select",
        "final",
        "report",
        "profiles",
        "resources",
        "epochs",
        "reuse",
        "watch",
        "name",
        "low",
        "high",
        "step",
        "log",
        "when",
        "choices",
        "trials",
        "sampler",
        "metrics",
        "baseline",
        "gpu",
        "a",
        "b",
        "a.b",
    ]
)
ARBITRARY_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 3, -1, 0.5, float("nan"), "", "a", "grid"]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(STUDY_KEYS, children, max_size=3),
    max_leaves=12,
)


@given(
    st.lists(
        st.tuples(st.lists(STUDY_KEYS, min_size=1, max_size=4), ARBITRARY_VALUES), min_size=1, max_size=2
    )
)
def test_arbitrary_overrides_load_or_raise_input_error(overrides):
    source = BASE_STUDY | {
        "space": {"a": {"low": 1, "high": 5}, "b": [1, 2]},
        "arms": {"a": {}, "b": {"reuse": "a"}},
    }
    try:
        study = load_study(source, overrides={".".join(path): value for path, value in overrides}).study
    except InputError as error:
        assert str(error).startswith(("study: ", "set["))
    else:
        assert Study.model_validate_json(study.model_dump_json()).model_dump_json() == study.model_dump_json()


def test_empty_section_keeps_inherited_values(load_yaml_study):
    text = (
        "config: {x: 1}\narms:\n  a:\n    config:\n    # x: 2\nprofiles:\n  p:\n    arms:\n      a:\n      b:"
    )
    assert [(cell.arm, cell.config) for cell in load_yaml_study(text, ["p"]).study.cells] == [
        ("a", {"x": 1}),
        ("b", {"x": 1}),
    ]


def test_dotted_path_resolves_integer_key(load_yaml_study):
    [cell] = load_yaml_study(
        "config: {w: {0: 1.0, 1: 5.0}, $pairs: 3}\nspace: {w.1: [2, 3]}", overrides=["config.w.0=7"]
    ).study.cells
    deserialized = type(cell).model_validate_json(cell.model_dump_json())
    assert deserialized.build_config({"w.1": 2}) == {"w": {0: 7, 1: 2}, "$pairs": 3}


@pytest.mark.parametrize("metric", ["test_loss", "test/loss", "testLoss", "loss_test"])
def test_class_objective_named_after_test_split_is_rejected(metric):
    loaded = load_study(BASE_STUDY | {"objective": {"metric": metric, "mode": "min"}})
    with pytest.raises(InputError, match="named after the test split"):
        inspect_class(loaded)


def test_comparison_family_accepts_generated_and_listed_arms(load_yaml_study):
    text = "vary: {x: [1, 2]}\narms: {b: {}}\nreport: {baseline: x=1, comparison_family: [b, x=2]}"
    assert load_yaml_study(text).study.report.comparison_family == ["b", "x=2"]
