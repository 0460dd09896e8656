import pytest

from orchestrator import ConfigError
from orchestrator_models.trajectory import TrajectoryTask

MINIMAL = {"data": {"name": "charged"}, "model": {"name": "nri"}}


def get_config_error(config):
    with pytest.raises(ConfigError) as error:
        TrajectoryTask.validate(config)
    return error.value


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.hiden", 32, "unknown key. Did you mean 'hidden'?"),
        ("data.train_scene", 5, "unknown key. Did you mean 'train_scenes'?"),
        ("optimizer.rl", 0.1, "unknown key."),
        ("optimiser", {}, "unknown key. Did you mean 'optimizer'?"),
        ("model.name", "NRI", "Did you mean 'nri'?"),
        ("model.name", ["nri"], "unknown name"),
        ("data.name", None, "is required. Choose from: charged"),
        ("model", "nri", "must be a mapping"),
        ("model.encoder", "rnn", "must be 'mlp' or 'cnn', got 'rnn'."),
        ("model.hidden", 0, "must be greater than 0, got 0."),
        ("model.hidden", True, "must be a valid integer"),
        ("model.hidden", 32.5, "must be a valid integer"),
        ("model.skip_first", "no", "must be a valid boolean"),
        ("optimizer.lr", float("inf"), "must be a finite number"),
        ("batch_size", "max", "must be a valid integer, or must be 'auto', got 'max'."),
        ("precision", "fp16", "'bf16'"),
        ("data.history", 81, "only 80 frames are observed"),
    ],
)
def test_invalid_value_error_has_key_and_message(key, value, message):
    section, _, name = key.partition(".")
    error = get_config_error(
        {**MINIMAL, section: {**MINIMAL.get(section, {}), name: value} if name else value}
    )
    assert error.key == key
    assert message in error.cause


def test_rejects_skip_first_if_only_one_edge_type():
    model = {"name": "nri", "edge_types": 1, "skip_first": True}
    assert get_config_error({**MINIMAL, "model": model}).key == "model.skip_first"


def test_missing_data_error_names_path(ethucy_directory):
    (ethucy_directory / "raw" / "students003.txt").unlink()
    for data, message in [
        ({}, "is required"),
        ({"path": str(ethucy_directory / "nowhere")}, "expected an existing directory"),
        ({"path": str(ethucy_directory)}, "students003.txt"),
        ({"path": str(ethucy_directory / "raw"), "split": "merged"}, "and 14 more"),
    ]:
        error = get_config_error({**MINIMAL, "data": {"name": "ethucy", **data}})
        assert error.key == "data.path"
        assert message in error.cause


def test_keys_of_other_models_and_datasets_are_ignored(ethucy_directory):
    inherited = {
        "data": {"name": "ethucy", "path": str(ethucy_directory), "train_scenes": 5, "history": 20},
        "model": {"name": "constant_velocity", "encoder": "cnn", "hidden": 32},
    }
    assert TrajectoryTask.data_files(inherited) == sorted((ethucy_directory / "raw").iterdir())
    assert TrajectoryTask.data_files({**MINIMAL, "data": {"name": "springs", "path": "nowhere"}}) == []


def test_edge_accuracy_requires_relation_labels_and_edge_inference(ethucy_directory):
    assert "edge_accuracy" in TrajectoryTask.describe_metrics(MINIMAL)
    for change in [
        {"model": {"name": "constant_velocity"}},
        {"data": {"name": "ethucy", "path": str(ethucy_directory)}},
    ]:
        assert "edge_accuracy" not in TrajectoryTask.describe_metrics({**MINIMAL, **change})


def test_descriptions_distinguish_scene_and_agent_best_of_k():
    descriptions = TrajectoryTask.describe_metrics(MINIMAL)
    assert "average displacement error, best of 20 samples of the whole scene" in descriptions["ade_20"]
    assert (
        "final displacement error, best of 100 samples for each agent alone" in descriptions["agent_fde_100"]
    )
