"""Products large enough to be blocked, packed and divided in every way, against eager float64.

Operands end at a page that cannot be read, and the arena starts full of NaN, so a stray access shows.
RANVIER_TEST_SEEDS sets how many are tried.
"""

import ctypes
import math
import mmap
import os
import random
from dataclasses import replace

import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier.compiler.cpu import executable, target
from ranvier.core.memory import aligned

QUICK = 6
SEEDS = range(int(os.environ.get("RANVIER_TEST_SEEDS", 36)))


def fenced(array):
    """A copy whose last byte is the last that may be touched."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    if os.name == "posix":
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return rv.from_numpy(copy)


def poisoned(shape, dtype):
    memory = aligned(shape, dtype)
    if dtype is np.uint8:  # the arena
        memory.fill(0xFF)
    return memory


def size(draw, most):
    value = round(math.exp(draw.uniform(0, math.log(most))))
    return draw.choice([value, value, 2 ** round(math.log2(value)), max(value, most - value)])


def dense(draw):
    batch, rows, inputs, outputs = draw.choice([(), (), (3,)]), size(draw, 2600), size(draw, 2600), size(draw, 1300)
    if draw.random() < 0.3:
        return [(*batch, rows, inputs), (*batch, inputs, outputs)], lambda x, w: x @ w / math.sqrt(inputs)
    return [(*batch, rows, inputs), (outputs, inputs), (outputs,)], lambda *xs: F.linear(*xs) / math.sqrt(inputs)


def convolution(draw):
    groups, kernel = draw.choice([1, 1, 1, 1, 2, 19]), (draw.choice([1, 3, 3, 5]), draw.choice([1, 3, 3, 4]))
    inputs, outputs = (groups * size(draw, 200 if groups < 3 else 2) for _ in range(2))
    stride, padding, dilation = draw.choice([1, 1, 2, 3]), draw.choice([0, 1, 2]), draw.choice([1, 1, 1, 2])
    shapes = [(size(draw, 12), inputs, 8 + size(draw, 40), 6 + size(draw, 40)), (outputs, inputs // groups, *kernel)]
    scale = math.sqrt(math.prod(shapes[1][1:]))
    return [*shapes, (outputs,)], lambda *xs: F.conv2d(*xs, stride, padding, dilation, groups) / scale


def attention(draw):
    heads, queries, keys, width = (size(draw, 3), size(draw, 4)), size(draw, 400), size(draw, 600), size(draw, 80)
    options = draw.choice([{}, {"is_causal": True}, {"dropout_p": 0.3}, {"attn_mask": rv.rand(queries, keys) < 0.6}])
    shapes = [(*heads, queries, width), (*heads, keys, width), (*heads, keys, draw.choice([width, size(draw, 80)]))]
    return shapes, lambda *xs: F.scaled_dot_product_attention(*xs, **options)


def problem(draw, kind):
    """The first draw that takes the eager reference little time."""
    while True:
        shapes, function = kind(draw)
        work = math.prod(shapes[0]) * math.prod(shapes[1]) / shapes[0][1 if kind is convolution else -1]
        if kind is attention or work < 3e8:
            return shapes, function


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK)) for seed in SEEDS])
def test_forward_gradients_and_update(seed, monkeypatch):
    draw = random.Random(seed)
    shapes, function = problem(draw, (dense, convolution, dense, convolution, attention)[seed % 5])
    activation = draw.choice([lambda y: y, rv.tanh, F.gelu])
    processor = replace(target.current_target(), l2_bytes=draw.choice([64 << 10, 512 << 10, 2 << 20]))
    if draw.random() < 0.3:  # LLVM splits these vectors into the ones that this processor has
        processor = replace(processor, vector_bytes=64, registers=32)
    monkeypatch.setattr(executable, "current_target", lambda: processor)
    monkeypatch.setenv("RANVIER_THREADS", str(draw.choice([1, 2, 2, 3, 7])))
    monkeypatch.setattr(executable, "aligned", poisoned)
    print(shapes, processor.l2_bytes, processor.vector_bytes, os.environ["RANVIER_THREADS"])

    values = [np.random.default_rng(seed).standard_normal(shape, np.float32) for shape in shapes]
    found = []
    for transform, dtype in ((rv.compile, np.float32), (lambda step: step, np.float64)):
        operands = [fenced(x.astype(dtype)).requires_grad_() for x in values]
        averages = [fenced(np.ones(shape, dtype)) for shape in shapes]

        def step(operands=operands, averages=averages):
            result = activation(function(*operands))
            for average, gradient in zip(averages, rv.autograd.grad(result.sin().sum(), operands), strict=True):
                average.mul_(0.5).add_(gradient)
            return result

        rv.manual_seed(seed)
        found.append([transform(step)().detach(), *averages])
    for ours, exact in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), exact.numpy(), atol=3e-5 * max(1, exact.abs().max().item()), rtol=0)
