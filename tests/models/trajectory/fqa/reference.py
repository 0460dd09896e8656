"""A reference implementation of FQA on a model's layers: every layer on every edge, one frame at a time."""

import torch
from torch.nn.functional import relu


class ReferenceFqa:
    def __init__(self, model, sizes):
        self.model, self.settings = model, model.settings
        scene = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        is_edge = (scene[:, None] == scene) & ~torch.eye(len(scene), dtype=torch.bool)
        self.senders, self.receivers = is_edge.nonzero().T.to(model.units.step.device)

    def loss(self, positions, forced_frame_count):
        errors = (self.predict(positions[:, :forced_frame_count]) - positions[:, 1:]) / self.model.units.step
        return (
            errors[:, 0 if self.settings.loss_on_past else self.model.timing.observed - 1 :].square().mean()
        )

    def forecast(self, past):
        return self.predict(past)[:, past.shape[1] - 1 :]

    def predict(self, known_positions):
        model, units = self.model, self.model.units
        h = c = known_positions.new_zeros(len(known_positions), self.settings.hidden)
        previous, predictions = known_positions[:, 0], []
        for t in range(model.timing.observed + model.timing.predicted - 1):
            p = known_positions[:, t] if t < known_positions.shape[1] else predictions[-1]
            v, previous = p - previous, p
            x = p / units.position
            if self.settings.inputs == "state":
                x = torch.cat([x, v / units.step], dim=1)
            h, c = model.cell(x, (h, c))
            h = h + model.update(torch.cat([x, h, self.attend(p, x, h)], dim=1))
            change = model.output(h) * units.step * (t > 0)
            predictions.append(p + v + change if self.settings.inertia else p + change)
        return torch.stack(predictions, dim=1)

    def attend(self, p, x, h):
        layers, j, i = self.model.attention, self.senders, self.receivers

        def compute_pair_features(values):
            delta = values[j] - values[i]
            return [values[j], values[i], delta, delta / delta.norm(dim=1, keepdim=True).clamp(min=1e-8)]

        def split_by_query(values):
            return values.unflatten(1, (self.settings.queries, -1))

        f = torch.cat(compute_pair_features(x) + compute_pair_features(h), dim=1)
        if self.settings.detach_features:
            f = f.detach()
        d = torch.sigmoid(
            (split_by_query(layers.key(f)) * split_by_query(layers.query(f))).sum(2) + layers.decision_bias
        )
        yes, no = (
            split_by_query(relu(second(relu(first(torch.cat([x[j] - x[i], h[j]], dim=1))))))
            for first, second in zip(layers.response_first, layers.response_second, strict=True)
        )
        messages = relu(layers.message((d[..., None] * yes + (1 - d[..., None]) * no).flatten(1)))
        if self.settings.cutoff is not None:
            messages = messages * ((p[j] - p[i]).norm(dim=1, keepdim=True) <= self.settings.cutoff)
        zeros = messages.new_zeros(len(x), messages.shape[1])
        return relu(layers.output(zeros.scatter_reduce(0, i[:, None].expand_as(messages), messages, "amax")))
