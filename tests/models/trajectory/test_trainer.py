import pytest
import torch
from torch import nn

from orchestrator_models.common.optimizer import OptimizerSettings
from orchestrator_models.trajectory.forecaster import Forecaster, Update
from orchestrator_models.trajectory.trainer import Trainer
from tests.models.support import make_task


class AdversarialModel(Forecaster):
    """Updates a critic twice for each update of an actor, as a GAN does."""

    def __init__(self):
        super().__init__()
        self.critic, self.actor = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))
        self.batches = []

    def updates(self):
        critic, actor = (Update(name, self.loss, [getattr(self, name)]) for name in ("critic", "actor"))
        return [critic, critic, actor]

    def forecast(self, past, samples):
        raise NotImplementedError

    def loss(self, batch):
        self.batches.append(batch)
        return self.critic + self.actor


@pytest.fixture
def trainer(tmp_path):
    return Trainer(
        AdversarialModel(), make_task(tmp_path).splits, OptimizerSettings(lr=0.1), "float32", total_epochs=3
    )


def test_updates_alternate_across_epochs_and_change_only_their_parameters(trainer):
    reported = [list(trainer.train_epoch(batch_size=6, max_scenes=None)) for _ in range(3)]
    assert reported == [["critic"], ["actor", "critic"], ["critic", "actor"]]
    # With a constant gradient, each Adam step changes a parameter by the learning rate.
    assert (trainer.model.critic.item(), trainer.model.actor.item()) == pytest.approx((0.6, 0.8))


def test_epoch_yields_each_scene_once_shuffled_without_labels(trainer):
    for _ in range(2):
        trainer.train_epoch(batch_size=5, max_scenes=None)
    batches = trainer.model.batches
    assert [len(batch) for batch in batches] == [4] * 6
    assert all(batch.relations is None for batch in batches)
    first, second = torch.cat([batch.states for batch in batches]).chunk(2)
    assert len(first.unique(dim=0)) == 12 * 5
    assert torch.equal(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)


def test_max_scenes_limits_epoch(trainer):
    trainer.train_epoch(batch_size=3, max_scenes=5)
    assert [len(batch) for batch in trainer.model.batches] == [3, 2]


@pytest.mark.parametrize(
    ("schedule", "expected_rates"),
    [("constant", [1, 1, 1, 1]), ("cosine", [1, 0.75, 0.5, 0]), ("step", [1, 0.5, 0.5, 0.125])],
)
def test_learning_rate_follows_schedule(schedule, expected_rates):
    settings = OptimizerSettings(lr=1, schedule=schedule)
    assert [
        settings.compute_learning_rate(epochs_done, 600) for epochs_done in (0, 200, 300, 600)
    ] == pytest.approx(expected_rates)
