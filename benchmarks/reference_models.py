"""Adapters that give the tests' reference implementations the interface of the trajectory models.

A reference implementation uses the weights of the model that it wraps, so training it trains that model. All
scenes of a batch must have the same size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from orchestrator_models.trajectory.data.scenes import Scenes
from orchestrator_models.trajectory.dnri import Dnri
from orchestrator_models.trajectory.forecaster import Forecaster, Update
from orchestrator_models.trajectory.fqa import Fqa
from orchestrator_models.trajectory.grin import Grin
from orchestrator_models.trajectory.nri import Nri
from orchestrator_models.trajectory.social_gan import SocialGan
from orchestrator_models.trajectory.trajectron import Trajectron
from tests.models.trajectory.dnri import reference as dnri
from tests.models.trajectory.fqa.reference import ReferenceFqa
from tests.models.trajectory.grin.reference import EdgeListGraph, ReferenceGrin
from tests.models.trajectory.nri import reference as nri
from tests.models.trajectory.social_gan.reference import ReferenceSocialGan
from tests.models.trajectory.trajectron.reference import ReferenceTrajectron


def compute_reference_loss(model: Forecaster, batch: Scenes, update_name: str = "loss") -> Tensor:
    """Return the reference loss of the model's update named `update_name`."""
    return _get_adapter(model, batch.graph.sizes).losses[update_name](batch)


def build_reference_updates(model: Forecaster) -> list[Update]:
    """Return `model.updates()` with the reference losses."""
    updates = model.updates()
    reference_updates = {
        update: replace(update, loss=partial(compute_reference_loss, model, update_name=update.name))
        for update in updates
    }
    return [reference_updates[update] for update in updates]


def compute_reference_forecast(model: Forecaster, past: Scenes, samples: int) -> Tensor:
    """Return the positions of `model.forecast`, with the reference implementation's leading axes."""
    return _get_adapter(model, past.graph.sizes).forecast(past, samples)


@dataclass(frozen=True)
class ReferenceAdapter:
    losses: dict[str, Callable[[Scenes], Tensor]]  # by the name of the update
    forecast: Callable[[Scenes, int], Tensor]


Sizes = tuple[int, ...]


@lru_cache(maxsize=4)
def _get_adapter(model: Forecaster, sizes: Sizes) -> ReferenceAdapter:
    """Cached, so that the baseline's timing excludes rebuilding its graph for each batch."""
    if len(set(sizes)) > 1:
        raise ValueError(f"Expected scenes of equal size, got sizes {sorted(set(sizes))}.")
    return ADAPTER_BUILDERS[model.settings.name](model, sizes)


def _unflatten_tracks(scenes: Scenes) -> Tensor:
    return scenes.states.unflatten(0, (len(scenes), -1))


def _build_nri_adapter(model: Nri, sizes: Sizes) -> ReferenceAdapter:
    reference, settings, parameter = nri.ReferenceNri(model, sizes[0]), model.settings, model.log_variance

    def sample_noise(samples: int) -> Tensor:
        return nri.sample_gumbel_noise(
            samples, len(sizes), sizes[0], settings.edge_types, parameter.dtype, parameter.device
        )

    return ReferenceAdapter(
        {
            "loss": lambda batch: reference.loss(
                _unflatten_tracks(batch), sample_noise(settings.train_samples)
            )
        },
        lambda past, samples: reference.forecast(_unflatten_tracks(past), sample_noise(samples)),
    )


def _build_dnri_adapter(model: Dnri, sizes: Sizes) -> ReferenceAdapter:
    reference = dnri.ReferenceDnri(model, sizes[0])

    def compute_loss(batch: Scenes) -> Tensor:
        tracks, steps = _unflatten_tracks(batch), batch.states.shape[1] - 1
        return reference.loss(
            tracks, dnri.sample_gumbel_noise(model, tracks, model.settings.train_samples, steps)
        )

    def forecast(past: Scenes, samples: int) -> Tensor:
        return reference.forecast(
            _unflatten_tracks(past), dnri.sample_gumbel_noise(model, _unflatten_tracks(past), samples)
        )

    return ReferenceAdapter({"loss": compute_loss}, forecast)


def _build_fqa_adapter(model: Fqa, sizes: Sizes) -> ReferenceAdapter:
    reference = ReferenceFqa(model, sizes)
    return ReferenceAdapter(
        {"loss": lambda batch: reference.loss(batch.positions, model.forced_frame_count)},
        lambda past, _: reference.forecast(past.positions),  # deterministic, so one sample suffices
    )


def _build_social_gan_adapter(model: SocialGan, sizes: Sizes) -> ReferenceAdapter:
    reference, settings = ReferenceSocialGan(model, sizes), model.settings
    row_count = len(sizes) if settings.noise_per == "scene" else sum(sizes)

    def sample_noise(scenes: Scenes, samples: int) -> Tensor:
        return scenes.states.new_empty(row_count, samples, settings.noise_dim).normal_()

    def compute_discriminator_loss(batch: Scenes) -> Tensor:
        return reference.compute_discriminator_loss(
            batch.positions, sample_noise(batch, 1), real_label=1, fake_label=0
        )

    def compute_generator_loss(batch: Scenes) -> Tensor:
        return reference.compute_generator_loss(
            batch.positions, sample_noise(batch, settings.train_samples), real_label=1
        )

    return ReferenceAdapter(
        {"discriminator": compute_discriminator_loss, "generator": compute_generator_loss},
        lambda past, samples: reference.forecast(past.positions, sample_noise(past, samples)),
    )


def _build_trajectron_adapter(model: Trajectron, _: Sizes) -> ReferenceAdapter:
    reference = ReferenceTrajectron(model)
    return ReferenceAdapter(
        {"loss": lambda batch: reference.loss(_unflatten_tracks(batch), model.steps_done)},
        lambda past, samples: reference.forecast(_unflatten_tracks(past), samples),
    )


def _build_grin_adapter(model: Grin, sizes: Sizes) -> ReferenceAdapter:
    settings, parameter = model.settings, model.log_sigma
    graph = EdgeListGraph(sizes, parameter.device)
    reference = ReferenceGrin(
        dict(model.named_parameters()), graph, model.timing.observed, model.timing.predicted
    )

    def sample_noise(samples: int) -> Tensor:
        width = len(model.latent_slices) * settings.z_dim
        return torch.randn(sum(sizes), samples, width, dtype=parameter.dtype, device=parameter.device)

    return ReferenceAdapter(
        {
            "loss": lambda batch: reference.loss(
                batch.states, sample_noise(settings.train_samples), model.teacher_forcing_period
            )
        },
        lambda past, samples: reference.forecast(past.states, sample_noise(samples)),
    )


ADAPTER_BUILDERS: dict[str, Callable[..., ReferenceAdapter]] = {
    "nri": _build_nri_adapter,
    "dnri": _build_dnri_adapter,
    "fqa": _build_fqa_adapter,
    "social_gan": _build_social_gan_adapter,
    "trajectron": _build_trajectron_adapter,
    "grin": _build_grin_adapter,
}
