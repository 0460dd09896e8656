"""Reference implementations of HGT, edge by edge, and of MENTOR's step, unrolled.

They use the weights of the optimized implementations.
"""

import math

import numpy as np
import torch
from torch.func import functional_call
from torch.nn import functional


def compute_reference_embeddings(model, inputs, relations):
    """Return the embedding of every node after the last layer."""
    batch = inputs.batch
    poses = np.concatenate([batch.lanes[:, :4], batch.agents[:, :4]]).astype(np.float64)
    source, target = poses[batch.sources].T, poses[batch.targets].T
    cosine, sine = (
        source[2] * target[2] + source[3] * target[3],
        source[3] * target[2] - source[2] * target[3],
    )
    features = torch.from_numpy(np.stack([*(source[:2] - target[:2]), cosine, sine], axis=1))
    edge_relations = np.repeat(np.arange(len(relations)), batch.relation_sizes)
    node_types = [0] * len(batch.lanes) + [1] * len(batch.agents)
    nodes = torch.cat([model.lane_encoder(inputs.lanes), model.agent_encoder(inputs.agents)])
    for layer in model.layers:
        rows = []
        for node, node_type in enumerate(node_types):
            query = layer.query[node_type](nodes[node]).view(layer.head_count, -1)
            scores, messages = [], []
            for edge in np.flatnonzero(batch.targets == node):
                sender, relation = batch.sources[edge], edge_relations[edge]
                edge_term = layer.edge[relation, 0] + torch.tensordot(
                    features[edge], layer.edge[relation, 1:], 1
                )
                key, message = (
                    (
                        (torch.tensordot(nodes[sender], type_weight[:-1], 1) + type_weight[-1])[:, None]
                        @ relation_weight
                    )[:, 0]
                    + edge_term
                    for type_weight, relation_weight in zip(
                        layer.source[node_types[sender]], layer.relation[relation], strict=True
                    )
                )
                scores.append(layer.priority[relation] * (key * query).sum(1) / math.sqrt(query.shape[1]))
                messages.append(message)
            aggregated = torch.zeros_like(query)
            if scores:
                aggregated = (torch.stack(scores).softmax(0)[..., None] * torch.stack(messages)).sum(0)
            gate = layer.skip[node_type].sigmoid()
            update = layer.out[node_type](functional.gelu(aggregated.flatten()))
            rows.append(layer.norm[node_type](gate * update + (1 - gate) * nodes[node]))
        nodes = torch.stack(rows)
    return nodes


def compute_sample_weights(mentor, samples, samples_per_scene):
    """Return the weight ω of each sample. `samples_per_scene` is the batch's mean count for each task."""
    tasks = functional.one_hot(samples.tasks, len(samples_per_scene))[:, 1:]
    features = torch.cat([torch.log(1 + samples.losses.detach())[:, None], tasks, samples.labels[:, None]], 1)
    values, primary = mentor.network(features)[:, 0], samples.tasks == 0
    return values / (primary.sum() * samples_per_scene[samples.tasks] * values[primary].mean())


def count_samples_per_scene(examples, task_count):
    """Return the mean number of samples per scene for each task, over all parts of a batch."""
    tasks = np.concatenate([part.inputs.batch.pairs.tasks for part in examples])
    scene_count = sum(len(part.futures) for part in examples)
    return torch.tensor([scene_count, *np.bincount(tasks, minlength=task_count)]).double() / scene_count


def compute_weights_and_losses(multitask_model, mentor, parts, samples_per_scene):
    samples = [multitask_model.compute_sample_losses(part) for part in parts]
    concatenated = type(samples[0])(
        *(torch.cat([getattr(part, name) for part in samples]) for name in ("losses", "tasks", "labels")),
        None,
    )
    return compute_sample_weights(
        mentor, concatenated, samples_per_scene.to(concatenated.losses)
    ), concatenated.losses


def compute_unrolled_meta_loss(multitask_model, mentor, splits, learning_rate, samples_per_scene):
    """Return the meta-loss M. Each of `splits` is a held-out fold and its training parts."""
    parameters, total = dict(multitask_model.model.named_parameters()), 0
    for held_out, training_parts in splits:
        weights, losses = compute_weights_and_losses(
            multitask_model, mentor, training_parts, samples_per_scene
        )
        gradients = torch.autograd.grad(
            weights @ losses, list(parameters.values()), create_graph=True, materialize_grads=True
        )
        lookahead = {
            name: parameters[name] - learning_rate * gradient
            for name, gradient in zip(parameters, gradients, strict=True)
        }
        total += (
            functional_call(multitask_model.model, lookahead, (held_out.inputs,))
            .compute_losses(held_out.futures)
            .mean()
        )
    return total / len(splits)
