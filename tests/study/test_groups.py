"""A key that has both a value and nested keys, such as a Hydra config group."""

import pytest
import yaml

from orchestrator import InputError
from orchestrator.base.config_values import iter_leaves, lookup_key
from orchestrator.study.loader import load_study
from orchestrator.study.model import Study

HYDRA_TASK = {"command": "python app.py {args}", "style": "hydra"}


def load_text(text, task=HYDRA_TASK, **options):
    study = {"task": task, "objective": {"metric": "loss", "mode": "min"}} | yaml.safe_load(f"{{{text}}}")
    return load_study(study, **options).study


def list_configs(study):
    return [
        " ".join(f"{key}={value}" for key, value in iter_leaves(cell.build_config(params)))
        for cell in study.cells
        for params in study.get_tuned_cell(cell).space.iter_points()
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("config: {o.lr: 1, o: sgd}", ["o=sgd o.lr=1"]),
        ("config: {o: sgd}, space: {o.lr: [1, 2]}", ["o=sgd o.lr=1", "o=sgd o.lr=2"]),
        ("config: {o: {lr: 1}}, space: {o: [sgd, adam]}", ["o=sgd o.lr=1", "o=adam o.lr=1"]),
        ("space: {o.lr: [1], o: [sgd, adam]}", ["o=sgd o.lr=1", "o=adam o.lr=1"]),
        ("config: {o.lr: 1}, vary: {o: [sgd, adam]}", ["o=sgd o.lr=1", "o=adam o.lr=1"]),
        ("space: {o.lr: [1, 2]}, vary: {o: [sgd]}", ["o=sgd o.lr=1", "o=sgd o.lr=2"]),
        ("vary: {o.lr: [1], o: [sgd, adam]}", ["o=sgd o.lr=1", "o=adam o.lr=1"]),
        ("arms: {a: {config: {o: sgd}, space: {o.lr: [1]}}}", ["o=sgd o.lr=1"]),
        ("space: {o: [sgd, adam]}, arms: {a: {config: {o.lr: 1}}}", ["o=sgd o.lr=1", "o=adam o.lr=1"]),
        ("datasets: {d: {config: {o.lr: 1}}}, arms: {a: {config: {o: sgd}}}", ["o=sgd o.lr=1"]),
        ("space: {o.lr: [1]}, arms: {a: {}, b: {reuse: a, config: {o: sgd}}}", ["o.lr=1", "o=sgd o.lr=1"]),
        ("config: {m: big, m.o: sgd}, space: {m.o.lr: [1]}", ["m=big m.o=sgd m.o.lr=1"]),
        ("config: {c: [a, b]}, space: {c.a.x: [1]}", ["c=['a', 'b'] c.a.x=1"]),
        (
            "space: {m: [{o: sgd}, {o: adam}]}, arms: {a: {config: {m.o.lr: 1}}}",
            ["m.o=sgd m.o.lr=1", "m.o=adam m.o.lr=1"],
        ),
        ("config: {o: sgd, o.x: 1}, space: {o.lr: [1, 2]}, vary: {o: [null, false]}", ["o=None", "o=False"]),
        ("space: {o: [null, sgd], o.lr: {choices: [1], when: {o: sgd}}}", ["o=None", "o=sgd o.lr=1"]),
    ],
)
def test_script_receives_group_and_nested_keys(text, expected):
    study = load_text(text)
    assert list_configs(study) == expected
    assert list_configs(Study.model_validate_json(study.model_dump_json())) == expected


def test_overrides_preserve_group_and_nested_keys():
    study = load_text(
        "config: {o.lr: 1}, profiles: {p: {config: {o: sgd}}}",
        task="toy.py:Toy",
        profiles=["p"],
        overrides=["config.o.decay.rate=2", "config.o=adam", "task.command=python app.py {args}"],
    )
    config = study.cells[0].build_config({})
    assert config == {"o": "adam", "o.lr": 1, "o.decay": {"rate": 2}}
    assert [lookup_key(config, key) for key in ("o", "o.decay.rate", "o.x")] == [["adam"], [2], []]


@pytest.mark.parametrize("task", ["toy.py:Toy", {"command": "python train.py {config}"}])
@pytest.mark.parametrize(
    "text",
    [
        "config: {o: sgd, o.lr: 1}",
        "config: {o: sgd}, space: {o.lr: [1, 2]}",
        "space: {o: [sgd, adam], o.lr: [1, 2]}",
        "space: {m: [{o: sgd, o.lr: 1}]}",
        "space: {o: [sgd, adam]}, arms: {a: {config: {o.lr: 1}}}",
        "vary: {o: [sgd, adam]}, space: {o.lr: [1, 2]}",
        "vary: {o: [sgd, adam]}, config: {o.lr: 1}",
        "vary: {o: [sgd, adam], o.lr: [1, 2]}",
        "vary: {o.lr: [1, 2], o: [sgd, adam]}",
        "arms: {a: {}, b: {reuse: a, config: {o: sgd, o.lr: 1}}}",
    ],
)
def test_group_is_rejected_if_task_receives_nested_mapping(text, task):
    with pytest.raises(InputError, match=r"o\.lr"):
        load_text(text, task)


@pytest.mark.parametrize("text", ["space: {o: [null, sgd], o.lr: [1]}", "vary: {o: [false, sgd], o.lr: [1]}"])
def test_nested_key_cannot_replace_null_or_false_choice(text):
    with pytest.raises(InputError, match="replace"):
        load_text(text)


def test_arm_of_class_task_replaces_parent_key():
    study = load_text("space: {s.gamma: [1]}, arms: {a: {}, b: {config: {s: constant}}}", "toy.py:Toy")
    assert list_configs(study) == ["s.gamma=1", "s=constant"]
