"""What the compiler makes of typical steps. Speed is measured in benchmarks; these pin down the reasons for it."""

import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import models, nn, optim


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("RANVIER_THREADS", "2")


def assembled(function, *arguments):
    return rv.compile(function).program(*arguments)[0].executable.assembly()


def gradients(model):
    def step(x, y):
        loss = F.cross_entropy(model(x).flatten(0, -2), y.flatten())
        return loss, *rv.autograd.grad(loss, list(model.parameters()))

    return step


def test_bias_activation_and_optimizer_join_the_products():
    model = models.MLP(40, [48], 32)
    optimizer = optim.AdamW(model.parameters())

    def step(x):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()

    kernels = [call.kernel for call in assembled(step, rv.randn(64, 40)).calls]
    assert sum(kernel.kind == "product" for kernel in kernels) == 5
    assert all(kernel.bytes() < 64 * 32 * 4 for kernel in kernels if kernel.describe().startswith("elementwise"))


def test_inference_packs_once_and_keeps_a_threads_rows_to_itself():
    model = nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(3)])
    assembly = assembled(model.requires_grad_(False), rv.randn(8192, 64))
    assert all(call.runs == 0 for call in assembly.calls if call.kernel.kind == "pack")
    assert assembly.image().arena_bytes < 8192 * 64 * 4 * 1.5


def test_only_the_recurrent_products_stay_in_a_loop_whatever_its_length():
    model, counts = models.RecurrentLanguageModel(300, 16, 24, 1, cell="lstm"), set()
    for length in (8, 64):
        tokens = rv.randint(0, 300, (4, length))
        calls = assembled(gradients(model), tokens, tokens).calls
        counts.add(sum(call.runs == length for call in calls))
        assert sum(call.kernel.kind == "product" and call.runs == length for call in calls) == 2
    assert len(counts) == 1


def test_attention_takes_memory_in_proportion_to_length():
    def arena(length):
        def step(q):
            return rv.autograd.grad(F.scaled_dot_product_attention(q, q, q, is_causal=True).square().sum(), q)

        return assembled(step, rv.zeros(1, 2, length, 16, requires_grad=True)).image().arena_bytes

    assert arena(4096) < 2.1 * arena(2048)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_small_table_is_multiplied_before_it_is_looked_up(recurrent):
    dense = nn.Sequential(nn.Embedding(7, 16), nn.Linear(16, 40), nn.Tanh(), nn.Linear(40, 7))
    model = models.RecurrentLanguageModel(7, 16, 10, 1, cell="gru") if recurrent else dense
    tokens = rv.randint(0, 6, (5, 11))
    step = gradients(model)
    for compiled, eager in zip(rv.compile(step)(tokens, tokens), step(tokens, tokens), strict=True):
        assert rv.allclose(compiled, eager, atol=1e-6)
    sizes = [call.kernel.sizes for call in assembled(step, tokens, tokens).calls if call.kernel.kind == "product"]
    assert not any({55, 16} <= set(size) for size in sizes)
