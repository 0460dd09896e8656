import numpy as np
import pytest
import torch

from orchestrator import ConfigError
from orchestrator_models.common.segment_ops import SegmentIndex
from orchestrator_models.driving import DrivingTask
from orchestrator_models.driving.forecaster import Forecast
from orchestrator_models.driving.graph.settings import Relation
from orchestrator_models.driving.hgt import layer as layer_module
from orchestrator_models.driving.hgt.kernels import compute_attention
from orchestrator_models.driving.inputs import EDGE_FEATURE_COUNT, EdgeBlock
from tests.models.driving.reference import compute_reference_embeddings
from tests.models.driving.support import make_float64_examples
from tests.models.support import load_dgl_reference, perturb_weights


def test_model_equals_reference_implementation(tiny_task):
    task = tiny_task()
    model, inputs = perturb_weights(task.model), make_float64_examples(task.splits["train"], [3, 0]).inputs
    batch = inputs.batch
    assert batch.relation_sizes.all()
    with torch.no_grad():
        nodes = compute_reference_embeddings(model, inputs, task.config.graph.relations)
        forecast, pair_embeddings = model.forward_with_pairs(inputs)
        expected = model.decoder(nodes[len(batch.lanes) + batch.focal])
        torch.testing.assert_close(pair_embeddings, nodes[np.stack([batch.pairs.first, batch.pairs.second])])
        torch.testing.assert_close([*forecast, *model(inputs)], [*expected, *expected])


def test_forecast_is_independent_of_other_scenes_in_batch(tiny_task):
    task = tiny_task()
    batched, _ = task.evaluator.forecast("train", np.array([5, 2, 7]))
    unbatched = [task.evaluator.forecast("train", np.array([scene]))[0][0] for scene in (5, 2, 7)]
    np.testing.assert_allclose(batched, unbatched, atol=1e-4)


def test_attention_and_its_gradients_equal_dgl_reference():
    case = load_dgl_reference("attention")
    inputs = {name: values.requires_grad_() for name, values in case["inputs"].items()}
    targets = SegmentIndex.from_numpy(case["targets"].numpy(), len(inputs["queries"]), torch.device("cpu"))
    output = compute_attention(**inputs, targets=targets, head_count=case["head_count"])
    output.backward(case["grad_output"])
    torch.testing.assert_close(output, case["output"])
    torch.testing.assert_close({name: values.grad for name, values in inputs.items()}, case["gradients"])


@pytest.mark.parametrize("kernels", ["auto", "torch", "dgl"])
def test_stored_config_with_kernels_key_loads(tiny_task, kernels):
    assert tiny_task({"model": {"kernels": kernels}}).config == tiny_task().config


def test_validate_rejects_dgl_kernels():
    with pytest.raises(ConfigError, match=r"model\.kernels: there is no DGL back end; remove this key"):
        DrivingTask.validate({"data": {"name": "towns"}, "model": {"name": "hgt", "kernels": "dgl"}})


def convert_hgtconv_weights(weights, head_count):
    """Map HGTConv's weights, or their gradients, to the state of a layer with no bias or edge features."""

    def stack_heads(name, dim):
        return torch.stack([weights[name.format(head)] for head in range(head_count)], dim)

    source = torch.stack([weights["linear_k.W"], weights["linear_v.W"]], 1).unflatten(-1, (head_count, -1))
    return {
        "skip": weights["skip"],
        "source": torch.nn.functional.pad(source, (0, 0, 0, 0, 0, 1)),
        "relation": torch.stack([stack_heads(f"relation_{kind}.{{}}.W", 1) for kind in ("att", "msg")], 1),
        "priority": stack_heads("relation_pri.{}", 1),
        **{f"query.{index}.weight": weight.T for index, weight in enumerate(weights["linear_q.W"])},
        **{f"out.{index}.weight": weight.T for index, weight in enumerate(weights["linear_a.W"])},
    }


def test_layer_without_its_extensions_equals_dgl_hgtconv(monkeypatch):
    case = load_dgl_reference("hgtconv")
    nodes, head_count = case["nodes"].requires_grad_(), case["head_count"]
    relations = [Relation("", *node_types) for node_types in case["relations"]]
    layer = layer_module.HgtLayer(nodes.shape[1], head_count, relations, dropout=0).double()
    # HGTConv has no activation, normalisation, biases or edge features.
    monkeypatch.setattr(layer_module.functional, "gelu", lambda rows: rows)
    layer.norm = torch.nn.ModuleList([torch.nn.Identity()] * 2)
    zeros = {name: torch.zeros_like(weight) for name, weight in layer.state_dict().items()}
    layer.load_state_dict(zeros | convert_hgtconv_weights(case["weights"], head_count))
    sources, targets = (
        SegmentIndex.from_numpy(case[end].numpy(), len(nodes), nodes.device) for end in ("sources", "targets")
    )
    features = nodes.new_ones(len(sources.ids), 1 + EDGE_FEATURE_COUNT)

    output = layer(
        nodes, EdgeBlock(None, case["type_sizes"], sources, targets, case["relation_sizes"], features)
    )
    output.backward(case["grad_output"])

    torch.testing.assert_close([output, nodes.grad], [case["output"], case["grad_nodes"]])
    expected = convert_hgtconv_weights(case["gradients"], head_count)
    layer.source.grad[:, :, -1] = 0  # the bias row
    torch.testing.assert_close({name: layer.get_parameter(name).grad for name in expected}, expected)


def test_attention_has_second_derivatives_and_is_stable_for_large_scores():
    targets = SegmentIndex.from_numpy(np.array([2, 0, 2, 2, 3]), 5, torch.device("cpu"))
    rows = [torch.randn(5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradgradcheck(lambda *rows: compute_attention(*rows, targets, 2), rows)
    output = compute_attention(1e4 * rows[0], *rows[1:], targets, 2)
    assert output.isfinite().all() and not output[[1, 4]].any() and torch.equal(output[0], rows[2][1])


@pytest.mark.parametrize("weighting", ["none", "equal", "mentor"])
def test_training_accepts_scenes_without_lanes_or_edges(tiny_task, weighting):
    config = {"graph": {"radius": 1e-3, "ahead": 0.0}}
    task = tiny_task({**config, "weighting": {"name": weighting}})
    assert not task.splits["train"].count_edges().any()
    assert np.isfinite([task.train_epoch()["loss"], task.evaluate("test")["min_fde"]]).all()


def test_loss_uses_mode_with_smallest_final_displacement():
    positions = torch.tensor([[[[0.0, 0], [3, 0]], [[4, 0.5], [0, 2]]]])
    losses = Forecast(positions, torch.tensor([[3.0, 1.0]]).log()).compute_losses(torch.zeros(1, 2, 2))
    assert losses.item() == pytest.approx((3.5 + 0.125 + 1.5) / 2 + np.log(4))


@pytest.mark.parametrize(
    "sizes",
    [
        {"model": {"hidden": 32, "heads": 4}},
        {"model": {"hidden": 128, "heads": 8, "layers": 4}, "weighting": {"hidden": 100}},
    ],
    ids=["small", "paper"],
)
def test_mentor_adds_under_15_percent_parameters_and_none_to_inference(tiny_task, sizes):
    task = tiny_task({**sizes, "weighting.name": "mentor"})
    training_only_parameters = [
        *task.trainer.multitask_model.heads.parameters(),
        *task.trainer.weighting.parameters(),
    ]
    assert (
        0.05
        < sum(map(torch.numel, training_only_parameters)) / sum(map(torch.numel, task.model.parameters()))
        < 0.15
    )
    unweighted_task = tiny_task({"model": sizes["model"]}, seed=1)
    unweighted_task.model.load_state_dict(task.state_dict()["model"])
    assert unweighted_task.evaluate("val") == task.evaluate("val")
