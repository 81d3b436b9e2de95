"""Each contestant's training step, set up the way that is fastest for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from benchmarks import networks
from benchmarks.workloads import BETAS, DECAY, EPSILON, RATE, Array, Workload

Weights = Mapping[str, Array]
# A function that takes one step on a batch and returns the loss, and the batches to call it with.
Prepared = tuple[Callable[..., Any], list[Any]]


def initial_weights(workload: Workload) -> dict[str, Array]:
    """The weights that every contestant starts from, under PyTorch's names."""
    import ranvier

    ranvier.manual_seed(0)
    # Running statistics of 0 and 1 would hide a mistake in the inference of a batch normalisation.
    return {
        name: (value + ranvier.rand_like(value) / 4 if ".running_" in name else value).numpy()
        for name, value in networks.build(ranvier, workload).state_dict().items()
    }


def network(library: ModuleType, workload: Workload, weights: Weights) -> Any:
    model = networks.build(library, workload)
    for name, value in model.state_dict().items():
        value.copy_(library.from_numpy(weights[name]))
    return model


def objective(library: ModuleType, model: Any) -> Callable[..., Any]:
    cross_entropy = library.nn.functional.cross_entropy

    def loss(x: Any, y: Any) -> Any:
        scores = model(x)
        return cross_entropy(scores, y) if y.ndim == 1 else cross_entropy(scores.flatten(0, 1), y.flatten())

    return loss


def _adamw(library: ModuleType, model: Any, **options: Any) -> Any:
    return library.optim.AdamW(model.parameters(), RATE, BETAS, EPSILON, DECAY, **options)


def training_step(optimizer: Any, loss_of: Callable[..., Any]) -> Callable[..., Any]:
    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _ranvier(workload: Workload, weights: Weights) -> Prepared:
    import ranvier

    model = network(ranvier, workload, weights)
    step = ranvier.compile(training_step(_adamw(ranvier, model), objective(ranvier, model)))
    return step, [(ranvier.tensor(x), ranvier.tensor(y)) for x, y in workload.batches()]


def _torch(workload: Workload, weights: Weights, compiled: bool = False) -> Prepared:
    import torch

    torch.set_flush_denormal(True)
    model = network(torch, workload, weights)
    batches = [(torch.tensor(x), torch.tensor(y)) for x, y in workload.batches()]
    if len(workload.example) == 3:
        model = model.to(memory_format=torch.channels_last)
        batches = [(x.to(memory_format=torch.channels_last), y) for x, y in batches]
    loss = torch.compile(objective(torch, model), dynamic=False) if compiled else objective(torch, model)
    return training_step(_adamw(torch, model, fused=True), loss), batches


def _jax(workload: Workload, weights: Weights) -> Prepared:
    from benchmarks import jax_step

    return jax_step.prepare(workload, weights)


CONTESTANTS: dict[str, Callable[[Workload, Weights], Prepared]] = {
    "ranvier": _ranvier,
    "torch": _torch,
    "torch.compile": partial(_torch, compiled=True),
    "jax": _jax,
}
