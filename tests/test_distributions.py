"""Distributions: their formulas against PyTorch's, and their draws against their parameters."""

import numpy as np
import pytest

import ranvier as rv
from ranvier.distributions import Bernoulli, Categorical, Normal, kl_divergence
from tests.nn.modes import BOTH


def figures(library, x):
    d, choices = library.distributions, library.tensor([[0, 2], [1, 1]])
    by_logits, by_probs = d.Categorical(logits=x), d.Categorical(x.square() * library.tensor([1, 1, 0]))
    normal, coin = d.Normal(x, x[0].exp()), d.Bernoulli(logits=x)
    results = [by_logits.log_prob(choices), by_probs.log_prob(choices), normal.log_prob(x[1]), normal.variance]
    results += [coin.log_prob((x[0] > 0).float()), d.Bernoulli(x.sigmoid()).logits]
    results += [d.kl_divergence(by_probs, by_logits), d.kl_divergence(normal, d.Normal(0, 2))]
    results += [each.entropy() for each in (by_logits, by_probs, normal)]
    return [*results, *library.autograd.grad(sum(y.sum() for y in results), x), coin.entropy()]


@pytest.mark.peer
@BOTH
def test_formulas_and_gradients_match_pytorch(run):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, 3)).astype(np.float32)
    ours = run(lambda x: figures(rv, x))(rv.tensor(x, requires_grad=True))
    for found, expected in zip(ours, figures(torch, torch.tensor(x, requires_grad=True)), strict=True):
        np.testing.assert_allclose(found.detach().numpy(), expected.detach().numpy(), 1e-4, 1e-5, strict=True)


@BOTH
def test_draws_follow_the_parameters(run):
    @run
    def draw(p):
        return Categorical(p).sample((4000,)), Bernoulli(p).sample((4000,)), Normal(p, 2.0).sample((4000,))

    p = rv.tensor([[0.2, 0.8], [0.9, 0.1]])
    classes, coins, numbers = draw(p)
    assert classes.float().mean(0).allclose(p[:, 1], atol=0.03) and coins.mean(0).allclose(p, atol=0.03)
    assert numbers.mean(0).allclose(p, atol=0.15) and numbers.std(0).allclose(rv.tensor(2.0), atol=0.1)


def test_only_rsample_has_a_gradient():
    normal = Normal(rv.zeros(2, requires_grad=True), 1.0)
    assert normal.rsample().requires_grad and not normal.sample().requires_grad


def test_what_is_not_supported_raises():
    with pytest.raises(ValueError, match="either"):
        Categorical()
    with pytest.raises(NotImplementedError, match="Normal and Bernoulli"):
        kl_divergence(Normal(0, 1), Bernoulli(rv.ones(1)))
