"""Each contestant's training step, set up the way that is fastest for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from benchmarks import networks
from benchmarks.workloads import BETAS, DECAY, EPSILON, RATE, Array, Workload

# A function that takes one step on a batch and returns the loss, and the batches to call it with.
Prepared = tuple[Callable[..., Any], list[Any]]


def initial_weights(workload: Workload) -> dict[str, Array]:
    """The weights that every contestant starts from, under PyTorch's names."""
    import ranvier

    ranvier.manual_seed(0)
    return {name: value.numpy() for name, value in networks.build(ranvier, workload).state_dict().items()}


def _network(library: ModuleType, workload: Workload, weights: dict[str, Array]) -> Any:
    model = networks.build(library, workload)
    model.load_state_dict({name: library.tensor(array) for name, array in weights.items()})
    return model


def _loss(library: ModuleType, model: Any) -> Callable[..., Any]:
    cross_entropy = library.nn.functional.cross_entropy

    def loss(x: Any, y: Any) -> Any:
        scores = model(x)
        return cross_entropy(scores, y) if y.ndim == 1 else cross_entropy(scores.flatten(0, 1), y.flatten())

    return loss


def _step(library: ModuleType, model: Any, objective: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    optimizer = library.optim.AdamW(model.parameters(), RATE, BETAS, EPSILON, DECAY, **options)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = objective(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _ranvier(workload: Workload, weights: dict[str, Array]) -> Prepared:
    import ranvier

    model = _network(ranvier, workload, weights)
    step = ranvier.compile(_step(ranvier, model, _loss(ranvier, model)))
    return step, [(ranvier.tensor(x), ranvier.tensor(y)) for x, y in workload.batches()]


def _torch(workload: Workload, weights: dict[str, Array], compiled: bool = False) -> Prepared:
    import torch

    torch.set_flush_denormal(True)
    model = _network(torch, workload, weights)
    batches = [(torch.tensor(x), torch.tensor(y)) for x, y in workload.batches()]
    if len(workload.example) == 3:
        model = model.to(memory_format=torch.channels_last)
        batches = [(x.to(memory_format=torch.channels_last), y) for x, y in batches]
    objective = _loss(torch, model)
    return _step(torch, model, torch.compile(objective, dynamic=False) if compiled else objective, fused=True), batches


def _jax(workload: Workload, weights: dict[str, Array]) -> Prepared:
    from benchmarks import jax_step

    return jax_step.prepare(workload, weights)


CONTESTANTS: dict[str, Callable[[Workload, dict[str, Array]], Prepared]] = {
    "ranvier": _ranvier,
    "torch": _torch,
    "torch.compile": partial(_torch, compiled=True),
    "jax": _jax,
}
