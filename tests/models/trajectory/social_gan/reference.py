"""A reference implementation of Social-GAN on a model's layers: one scene and one sample at a time."""

import torch
from torch.nn.functional import logsigmoid, relu


class ReferenceSocialGan:
    """Positions are [agents, frames, 2], and noise is [scenes or agents, samples, noise_dim]."""

    def __init__(self, model, sizes):
        self.model, self.settings, self.sizes = model, model.settings, list(sizes)

    def forecast(self, past, noise):
        return torch.stack([self.generate(past, sample_noise) for sample_noise in noise.unbind(1)], dim=1)

    def compute_discriminator_loss(self, positions, noise, real_label, fake_label):
        past = positions[:, : self.model.observed]
        fake = torch.cat([past, self.generate(past, noise[:, 0]).detach()], dim=1)
        return self.compute_cross_entropy(positions, real_label) + self.compute_cross_entropy(
            fake, fake_label
        )

    def compute_generator_loss(self, positions, noise, real_label):
        past, future = positions.tensor_split([self.model.observed], dim=1)
        fakes = self.forecast(past, noise)
        errors = (fakes - future[:, None]) / self.model.units.step
        if self.settings.variety_on == "steps":
            errors = errors.diff(dim=2, prepend=torch.zeros_like(errors[:, :, :1]))
        loss = self.settings.variety_weight * sum(
            scene.square().sum(dim=(0, 2, 3)).min() / (len(scene) * future.shape[1])
            for scene in errors.split(self.sizes)
        )
        if self.settings.discriminator_steps:
            loss = loss + self.compute_cross_entropy(torch.cat([past, fakes[:, -1]], dim=1), real_label)
        return loss

    def generate(self, past, sample_noise):
        generator, units = self.model.generator, self.model.units
        h = self.encode(generator.encoder, past)
        if self.settings.pooling:
            scenes = zip(h.split(self.sizes), (past[:, -1] / units.position).split(self.sizes), strict=True)
            h = torch.cat([h, torch.cat([self.pool(*scene) for scene in scenes])], dim=1)
        if self.settings.noise_per == "scene":
            sample_noise = torch.cat(
                [row.expand(size, -1) for row, size in zip(sample_noise, self.sizes, strict=True)]
            )
        h = torch.cat([relu(generator.context_second(relu(generator.context_first(h)))), sample_noise], dim=1)
        c, decoder = torch.zeros_like(h), generator.decoder
        step, positions = (past[:, -1] - past[:, -2]) / units.step, [past[:, -1]]
        for _ in range(decoder.steps):
            h, c = decoder.lstm.cell(decoder.lstm.embedding(step), (h, c))
            step = decoder.output(h)
            positions.append(positions[-1] + step * units.step)
        return torch.stack(positions[1:], dim=1)

    def pool(self, h, p):
        pooling = self.model.generator.pooling
        pairs = torch.cat([pooling.embedding(p[None] - p[:, None]), h.expand(len(h), -1, -1)], dim=2)
        return relu(pooling.second(relu(pooling.first(pairs)))).max(dim=1).values

    def encode(self, lstm, positions):
        units, state = self.model.units, None
        for t in range(positions.shape[1]):
            x = (positions[:, t] - positions[:, max(t - 1, 0)]) / units.step
            if self.settings.inputs == "state":
                x = torch.cat([positions[:, t] / units.position, x], dim=1)
            state = lstm.cell(lstm.embedding(x), state)
        return state[0]

    def compute_cross_entropy(self, positions, label):
        layers = self.model.discriminator
        logits = layers.second(relu(layers.first(self.encode(layers.encoder, positions))))
        return -(label * logsigmoid(logits) + (1 - label) * logsigmoid(-logits)).mean()
