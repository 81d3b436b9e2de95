"""The table of operations that every kind of test runs: against PyTorch, against differences, and compiled.

A case is a line of Python whose last expression is the result. In it, `T` is the library under test, `F` its
`nn.functional`, `n` the size being tried, and each name in `INPUTS` a random tensor.
"""

import ast
import math
from functools import cached_property

import numpy as np

import ranvier as rv


def normal(*shape):
    return lambda rng, n: rng.standard_normal([n if size == "n" else size for size in shape])


def drawn_from(*values):
    return lambda rng, n: rng.choice(values, (3, n))


INPUTS = {
    "x": normal(3, "n"),
    "y": normal(3, "n"),
    "z": normal(3, "n"),
    "a": normal("n", "n"),
    "b": normal("n", "n"),
    "u": normal("n"),
    "v": normal("n"),
    "s": normal(),
    "column": normal(3, 1),
    "cube": normal(2, 3, "n"),
    "deep": normal(2, "n", 4),
    "image": normal(2, "n", 7, 6),
    "wide": normal(2, 4, 5, "n"),
    "kernel": lambda rng, n: rng.standard_normal((n, n, 3, 3)) / (3 * math.sqrt(n)),
    "query": normal(2, 2, "n", 8),
    "key": normal(2, 2, "n", 8),
    "value": normal(2, 2, "n", 5),
    "positive": lambda rng, n: rng.uniform(0.5, 3, (3, n)),
    "unit": lambda rng, n: rng.uniform(0.05, 0.95, (3, n)),
    "ties": drawn_from(-1.0, 0.0, 0.5, 1.0, 2.5),
    "tied": drawn_from(-1.0, 0.0, 0.5, 1.0, 2.5),
    "odd": drawn_from(math.nan, math.inf, -math.inf, 0.0, -2.0, 1.0, 1e-9, 60.0),
    "i": lambda rng, n: rng.integers(-20, 20, (3, n)),
    "j": drawn_from(-7, -3, -1, 1, 2, 5),
    "small": lambda rng, n: rng.integers(0, 7, (3, n)),
    "index": lambda rng, n: rng.integers(0, n, (3, n)),
    "rows": lambda rng, n: rng.integers(0, 3, n),
    "order": lambda rng, n: rng.permutation(n),
    "at": lambda rng, n: rng.integers(0, n, ()),
    "mask": drawn_from(False, True),
    "other": drawn_from(False, True),
}
# These sit on kinks and jumps on purpose, where differences say nothing about a gradient.
ROUGH = {"ties", "tied", "odd"}


class Case:
    """One row, with marks for the tests that do not apply to it.

    "values": its shapes depend on values, so it cannot be traced. "first": it has no second derivative.
    "rounded": too coarse for differences. "ours": PyTorch draws other random numbers.
    """

    def __init__(self, source, *marks):
        self.source, self.marks = source, set(marks)
        used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        self.names = [name for name in INPUTS if name in used]
        self.smooth = not used & ROUGH and "rounded" not in marks

    def __repr__(self):
        return self.source

    @cached_property
    def function(self):
        *steps, result = self.source.split("; ")
        scope = {"inf": math.inf, "np": np}
        exec(f"def case(T, F, n, {', '.join(self.names)}): {'; '.join([*steps, f'return {result}'])}", scope)
        return scope["case"]

    def arrays(self, n, dtype=np.float32):
        rng = np.random.default_rng(n)
        arrays = [np.asarray(INPUTS[name](rng, n)) for name in self.names]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]

    def tensors(self, arrays, library=rv):
        wanted = [array.dtype.kind == "f" and name != "odd" for name, array in zip(self.names, arrays)]
        return [library.tensor(array, requires_grad=grad) for array, grad in zip(arrays, wanted)]

    def results(self, n, tensors, library=rv):
        return leaves(self.function(library, library.nn.functional, n, *tensors))


def leaves(tree):
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, (tuple, list)) else [tree]


def gradients(results, tensors, library=rv, create_graph=False):
    """The gradient of `weighted(results)` for each of `tensors` that requires one."""
    total, inputs = weighted(results, library), [x for x in tensors if x.requires_grad]
    if total is None:
        return [library.zeros_like(x) for x in inputs]
    return list(library.autograd.grad(total, inputs, create_graph=create_graph, materialize_grads=True))


def weighted(results, library=rv):
    """One number from all differentiable results. The weights are random, as all ones would hide mistakes."""
    terms = [
        (x * library.tensor(np.random.default_rng(place).standard_normal(tuple(x.shape)), dtype=x.dtype)).sum()
        for place, x in enumerate(results)
        if x.requires_grad
    ]
    return sum(terms[1:], terms[0]) if terms else None


def assert_same(actual, expected, what="", slack=1):
    """Lists of tensors, of either library, agree in shape, type and (to the precision of the type) values."""
    assert len(actual) == len(expected), what
    for position, (ours, theirs) in enumerate(zip(actual, expected)):
        where, name = f"{what}, result {position}", ours.dtype.name
        assert (ours.shape, name) == (tuple(theirs.shape), str(theirs.dtype).split(".")[1]), where
        if not ours.dtype.is_floating_point:
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), where)
            continue
        ours, theirs = (x.detach().double().numpy() for x in (ours, theirs))
        tolerance = slack * {"float64": 1e-9, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}[name]
        scale = np.clip(np.abs(theirs[np.isfinite(theirs)]).max(initial=0), 1, 100)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale / 4, err_msg=where)


def table(*rows):
    return [Case(row) if isinstance(row, str) else Case(*row) for row in rows]


# Between them, with their gradients, these rows use every primitive.
PRIMITIVES = table(
    "x + y, x - column, x * v, x / positive, -x",
    "positive ** y, x ** 5, ties ** 2.0 + tied ** 0",
    "T.maximum(x, y), T.minimum(x, v), x.abs(), x.relu()",
    "T.maximum(ties, tied), T.minimum(ties, tied), ties.abs(), ties.relu(), ties.round()",
    "x % positive, x % -positive, x.floor(), x.round()",
    "positive.sqrt(), positive.log(), x.exp(), x.sigmoid()",
    "(x * 4).sin(), (x * 4).cos(), x.tanh(), x.erf()",
    "odd.exp(), odd.log(), odd.sqrt(), odd.tanh(), odd.erf(), odd.sigmoid(), odd.sin(), odd.relu(), odd.floor()",
    "T.maximum(odd, x.detach()), T.minimum(x.detach(), odd), odd ** 2.5, odd ** i, odd < 1, odd <= 1, odd == odd",
    "i + j, i - j, i * j, i // j, i % j, -i, i.abs(), i.relu(), T.maximum(i, j), T.minimum(i.int(), j.int())",
    "i & j, i | j, i ^ j, ~i, i << small, i >> small, i.byte() >> small.byte(), i.int() // j.int()",
    "x < y, ties <= tied, i == j, i.byte() > 9, mask & other, mask | other, mask ^ other, mask < other",
    "T.where(mask, x, v), T.where(mask, i, j), T.where(x > 0, mask, other)",
    "(x * 9).long(), (x * 9).int(), x.bool(), i.float(), i.double(), mask.float(), i.short(), i.byte().float()",
    ("x.double(), x.half(), x.bfloat16(), x.half().float(), x.bfloat16() * y.bfloat16()", "rounded"),
    "d = x.double(); d.exp(), d.sin(), d.erf(), d.tanh(), positive.double().log(), positive.double() ** d",
    "x.sum(), x.sum(0), x.sum(1), cube.sum((0, 2), keepdim=True), i.sum(1), a.t().sum(1)",
    "(1 + x / 9).prod(1), x.prod(0), j[:, :9].prod(1)",
    "ties[:, :9].prod(1), ties.prod(0), ties.amax(1), ties.amin(0)",
    "x.amax(1), x.amin(0), a.amax(), i.amax(1), i.int().amin(1), odd.amax(1), odd.amin(0)",
    "x.cumsum(1), x.cumsum(0), i.cumsum(1)",
    "x.argsort(dim=1), ties.argsort(dim=1, descending=True, stable=True), odd.argsort(stable=True)",
    "cube.permute(2, 0, 1).reshape(-1, 2) * 2, v.expand(2, 3, n) + cube, a.t() + b",
    "x[1:, ::2] * 2, x.flip(1), cube[1, :, n // 2 :], a.flip(0, 1)[::3]",
    "r = x * 1; r[1] = v; r[:, ::2] *= y[:, ::2]; r",
    "T.cat([x, y, a]), T.cat([x, column, y], 1) * 2, T.cat([i, j], 1)",
    "a[index], v[index], x[rows], i[rows], mask[rows], a[at]",
    "a.index_copy(0, order, b), x.index_add(0, rows, a), v.index_add(0, index[0], u), i.scatter_add(1, index, j)",
    "T.arange(n), T.arange(n, dtype=T.int32) * i.int(), x.tril()",
    "a @ b, x @ a, a @ x.t(), x.t() @ y, a.t() @ b.t(), a @ v, u @ v",
    "cube @ deep, x @ deep, deep.mT @ a, query @ key.mT, a.double() @ b.double()",
    "wide.unfold(2, 2, 1).sum(-1), image.unfold(2, 3, 2).unfold(3, 2, 2).amax((-1, -2))",
    "F.conv2d(image, kernel, padding=1), F.conv2d(image, kernel, stride=2), F.conv2d(image, kernel[..., :1, :1])",
    "F.conv2d(image, kernel[:, :1], padding=2, dilation=2, groups=n), "
    "F.conv2d(image, kernel[:, :1, :1, :1], v, padding=(2, 1), groups=n)",
    "F.conv2d(wide, image[:, :1, :3, :1].repeat(2, 2, 1, 1), stride=(1, 2), padding=(0, 1), groups=2)",
    "F.conv_transpose2d(image, kernel, stride=2, padding=1, output_padding=1)",
    ("F.scaled_dot_product_attention(query, key, value)", "first"),
    ("F.scaled_dot_product_attention(query, key, value, is_causal=True)", "first"),
    ("F.scaled_dot_product_attention(query, key, value, attn_mask=a.detach() > -0.5)", "first"),
    "T.scan(lambda h, row: ((h @ a / n + row).tanh(), h * row), v, x)",
    "T.scan(lambda c, row: ((c[1] * row[0], c[0] + row[1].sum()), c[0]), (s, s * 2), (v, a), reverse=True)",
    ("T.rand(3, n), T.randn(n), T.randint(-4, 9, (n,)), T.randint(2**40, (n,)), T.randperm(n)", "ours"),
)  # fmt: skip

COMPOSITES = table(
    # Types
    "x + i, i * 0.5, i / j, i + mask, mask + other, mask * other, mask * 2, 2 - x, 2 / positive, 2 ** x, 7 // j",
    "i.int() + at, i.int() * s.detach().double(), i.byte() + i.to(T.int8), i.byte() + 1, x + s.double(), mask / 2",
    "h = x.detach().half(); h * 0.1, h + y, h + h.bfloat16(), h.sum(), h.mean(1), h.exp(), h.softmax(1), h.var(0)",
    "x * np.float64(2), np.float64(2) * x, i + np.int32(1), x > np.float32(0)",
    "i.sum(dtype=T.float32), mask.sum(), i.int().sum(0), i.exp(), small.sqrt()",
    "i.mean(dtype=T.float32), mask.cumsum(1)",
    "i.to(x), i.type(T.FloatTensor), i.type_as(x), x.to('cpu'), i.to('cpu', T.int32), x.to(T.device('cpu')).cpu()",
    # Arithmetic
    "x.add(y, alpha=2), T.sub(x, y, alpha=0.5), T.addcmul(x, y, z, value=0.3), x.addcdiv(y, positive, value=-2)",
    "x ** 0, x ** 1, x ** 2, x ** 3, x ** 4, positive ** -1, positive ** -2, positive ** 0.5, positive ** -0.5",
    "i ** 2, i ** 7, j ** small, j ** j, 2 ** (small * 9), i ** 2.0, x.square()",
    "positive.rsqrt(), positive.reciprocal()",
    "i.div(j, rounding_mode='trunc'), i.div(j, rounding_mode='floor'), i.fmod(j), x.fmod(positive), x.fmod(-0.7)",
    "x.div(positive, rounding_mode='trunc'), x.detach() // 0.3, T.ones(n) // 0.1, T.ones(n) // 0.0",
    "x.sign(), i.sign(), x.ceil(), x.trunc(), x.frac(), x.round(decimals=1), (x * 99).round(decimals=-1), i.floor()",
    "x.clamp(-0.5, 0.5), x.clamp(min=y), x.clip(max=0), i.clamp(-3, 3)",
    "i.clamp(min=0.5), x.clamp_min(0), x.clamp(1, 0)",
    "ties.clamp(0, 1), odd.clamp(-1, 1), odd.nan_to_num(), odd.nan_to_num(1.0, 2.0, 3.0), odd.sign()",
    "x.lerp(y, 0.1), x.lerp(y, 0.9), T.lerp(x, y, unit), T.max(x, y), x.min(y)",
    "x.expm1(), positive.log1p(), positive.log2(), positive.log10(), x.exp2(), unit.logit(), T.logaddexp(x, y)",
    "(x * 1e-6).expm1() * 1e6, (x * 1e-6).log1p() * 1e6, (x * 1e-6).sinh() * 1e6, (x * 1e-6).atan() * 1e6",
    "odd.expm1(), odd.log1p(), odd.log2(), T.logaddexp(odd, odd.flip(1)), odd.atan(), T.xlogy(odd, odd.flip(1))",
    "(2 ** T.arange(60)).float().log2().floor(), (10 ** T.arange(9)).float().log10().floor()",
    "unit.tan(), x.sinh(), x.cosh(), unit.atanh(), (unit * 2 - 1).erfinv(), T.xlogy(x, positive)",
    "(x * 3).atan(), (unit * 2 - 1).asin(), (unit * 2 - 1).acos(), T.atan2(x, y), T.atan2(i.float(), small.float())",
    # Logic
    "x > y, x >= 0, i != j, odd != odd, odd > 0, i.eq(1), i < 0.5, odd.isnan(), odd.isinf(), odd.isfinite(), i.isinf()",
    "T.logical_and(i, mask), i.logical_or(j), mask.logical_xor(other), i.logical_not(), ~mask, T.isin(i, j[0])",
    "T.isclose(x, x + y * 1e-5), T.isclose(odd, odd), odd.isclose(odd, equal_nan=True), T.isclose(i, j)",
    "T.where(mask, x, 0.0), T.where(mask, 1, 0), T.where(mask, i, 0.5), x.where(mask, y), i.masked_fill(mask, -1)",
    "x.masked_fill(mask[0], s), x.masked_fill(mask, -inf).exp(), a.tril(), a.triu(1), cube.tril(-1), mask.triu()",
    # Creation
    "T.zeros(2, n), T.ones((n,), dtype=T.int64), T.full((n, 2), 3), T.full((), 0.5), T.zeros(size=(n,)), T.zeros(0, 3)",
    "T.zeros_like(i), T.ones_like(x, dtype=T.bool), T.full_like(x, 2), x.new_zeros(2, n), i.new_ones((n,))",
    "i.new_full((n,), 4), x.new_tensor([1, 2]), T.eye(n), T.eye(2, n), T.Tensor([[1, 2]]), T.LongTensor([n, 2])",
    "T.arange(2, 3 * n, 3), T.arange(n, 0, -2), T.arange(0, 1, 0.1), T.arange(n, dtype=T.float32), T.arange(0)",
    "T.linspace(-1, 2, n), T.linspace(0, 10, 3, dtype=T.int64), T.logspace(-2, 1, n)",
    "T.tensor(3), T.tensor([1.5, 2]), T.tensor([[True]]), T.tensor([]), T.tensor(np.ones(n)), T.tensor([at, at])",
    "T.as_tensor(x), T.as_tensor([1, 2], dtype=T.float32), T.from_numpy(np.arange(n)[::2]), T.tensor(range(n))",
    "v.diag(), a.diag(), x.diag(1), v.diag(-1), T.diag_embed(x), a.trace()",
    # Shapes
    "cube.view(-1, n), cube.reshape(3, -1), cube.flatten(1), s.flatten(), cube.mT.flatten(), x.view_as(y), x.ravel()",
    "x.unsqueeze(-1), x[None].squeeze(0), x.squeeze(), column.squeeze((0, 1)), a.flatten().unflatten(0, (-1, n))",
    "x.T, cube.mT, cube.transpose(0, 2), cube.permute((1, 2, 0)), cube.movedim(0, -1), v.t(), x.t().contiguous()",
    "column.expand(-1, n), v.expand_as(x), s.expand(2)",
    "T.broadcast_tensors(column, v), T.meshgrid(u, x[:, 0], indexing='xy')",
    "x.repeat(2, 3), v.repeat(2, 1, 2), x.tile((2,)), x.repeat_interleave(2), x.repeat_interleave(3, dim=0)",
    "x.repeat_interleave(T.tensor([2, 0, 1]), dim=0, output_size=3)",
    "x.roll(2, 1), x.roll(-1), cube.roll((1, 4), (0, 2)), T.flip(cube, dims=[0, 2]), x.rot90(), x.rot90(2), x.rot90(3)",
    "x.narrow(0, -2, 2), cube.select(1, -1), x.unfold(0, 2, 1), a.diagonal(1)",
    "cube.diagonal(-1, 1, 2), a.t().diagonal()",
    "T.stack([x, y], 1), T.stack([s, s]), T.cat((x, i)), T.cat([T.tensor([]), x]), T.cat([x[:0], y], axis=0)",
    "T.hstack([u, v]), T.hstack([x, y]), T.vstack([u, x]), T.column_stack([u, a]), x.diff(dim=0), x.diff(2, 0, y)",
    "x.split(2), x.split([1, 0, 2]), x.chunk(2, dim=-1), cube.unbind(1)[1], list(x)",
    "x.tensor_split(2), x.tensor_split([1, 9])",
    # Indexing
    "x[0], x[-1, -1], x[..., 0], x[:, None, 1:], x[5:], cube[1, ..., None], x[()], s[...], x[-2:, :99]",
    "x[[2, 0, 0]], x[:, index], x[[-1, 0], [0, -1]], x[rows, order], x[rows[:, None], order], x[[]], x[np.array([1])]",
    "cube[[0, 1], :, [0, 0]], cube[:, rows, order], cube[0, :, order], cube[None, ..., order], wide[:, [1], :, order]",
    "x[:, at], cube[[1, 0], :, at], a[at, at], wide[:, [1, 2], at * 0, [0]], x[[True, False, True]], x[rows.int()]",
    "r = x * 1; r[0] = 2; r[1, ...] = s; r[2:] = v[None, None]; r[0, 0] += 1; r",
    "r = x * 1; r[[0, 2]] = v; r[1, order] = u; r[:, [0]] += column; r",
    "r = cube * 1; r[[0, 1], :, [0, 0]] = cube[..., -1] * 2; r[:, [2, 0], [0, 0]] = s; r[0, :, order] = x; r",
    "r = a * 1; r[at] = v; r[:, at] += u; r[at][0] = s; r",
    "r = x * 1; r[mask] = 0; r[r > 1] = s; r[:, other[0]] = 5; r[mask[:, 0]] = v; r",
    "r = T.zeros_like(x); r[1] = v * u; r.t()[0].add_(column[:, 0]); r",
    "x.index_put((rows, order), v), x.index_put((rows, index[0]), v, accumulate=True)",
    "x.gather(1, index), x.gather(0, rows[None]), a.gather(1, index[:1, :1])",
    "T.take(x, index), x.t().gather(0, index.t())",
    "x.index_select(1, order), x.index_select(0, rows), T.take_along_dim(x, index[:1], 1), x.index_fill(0, rows, 2)",
    "x.scatter(1, order.expand(3, n), y), x.scatter(0, rows[None], 1.5), x.scatter_add(1, index, y)",
    "T.zeros(3, n).scatter_(1, index[:, :1], 1)",
    "x.index_add(1, index[0], y, alpha=2), x.scatter(0, rows[None], value=1)",
    ("x[mask], x[:, mask[0]], cube[:, mask], x.masked_select(mask[0]), s[s > -9], x[mask[:, 0], 0]", "values"),
    ("r = x * 1; r[mask] = y[mask]; r[other] *= 2; r", "values"),
    ("mask.nonzero(), T.where(mask), i.nonzero(as_tuple=True), x.repeat_interleave(small[0], dim=1)", "values"),
    ("i.unique(), T.unique(i, return_inverse=True, return_counts=True), small[0].bincount(minlength=9)", "values"),
    # Reductions
    "x.mean(), x.mean(1, True), cube.mean((0, -1)), x.sum(axis=0, keepdims=True), s.sum(), s.mean(0), x[:0].sum(0)",
    "x.max(), x.min(), x.max(1), x.min(dim=0, keepdim=True), T.max(cube, 1).values, i.max(1)",
    "ties.max(1), ties.min(0), ties.max(), ties.argmax(), ties.argmin(1), ties.argmax(0, keepdim=True)",
    "odd.argmax(1), odd.argmin(1), odd.max(0), odd.min(), odd.nansum(0), odd.nanmean(0), s.argmax(), mask.max()",
    "mask.any(), mask.all(), mask.any(0), i.all(1, True), mask[:0].any(0), mask[:0].all(), i.count_nonzero()",
    "x.var(), x.var(0), x.std(0, False), x.var(1, correction=0, keepdim=True)",
    "x.std(False), T.var_mean(x, 0), T.std_mean(x)",
    "x.norm(), x.norm(1, 1), x.norm(p=3, dim=0, keepdim=True), x.norm(inf), i.float().norm(0), T.linalg.norm(x, dim=1)",
    "ties.norm(dim=0), ties.std(0), (ties * 0).norm(), T.linalg.vector_norm(ties, 1)",
    "x.softmax(-1), (cube * 30).softmax(dim=1), x.log_softmax(1), T.log_softmax(x * 30, 0), s.softmax(0)",
    "x.logsumexp(1), (cube * 50).logsumexp((0, 1), True), x.masked_fill(mask & (T.arange(n) > 0), -inf).softmax(1)",
    "odd.logsumexp(0), odd.softmax(0), odd.log_softmax(0)",
    "x.cumprod(0), (1 + x / 9).cumprod(1), cube.sum_to_size(3, 1)",
    # Sorting
    "x.sort(), x.sort(0, descending=True), ties.sort(dim=1, stable=True), i.sort(stable=True), odd.sort().values",
    "x.topk(2, 0), x.topk(1), x.topk((n + 1) // 2, largest=False), x.kthvalue(2, 0)",
    "x.median(), x.median(1), odd.median()",
    "T.searchsorted(i.sort().values, j)",
    "T.searchsorted(i[0].sort().values, j, right=True), T.bucketize(i, T.arange(4))",
    # Products
    "cube @ a, cube @ v, v @ deep, T.mm(x, a), T.bmm(cube, deep), a.mv(v), u.dot(v), T.outer(u, v), i @ j.t()",
    "T.addmm(v, x, a, beta=0.5, alpha=2), T.baddbmm(s, cube, deep), T.cdist(x, y), x[:, :0] @ a[:0]",
    "T.einsum('ij,jk->ik', x, a), T.einsum('bij,bjk', cube, deep), T.einsum('...j,j', cube, v), T.einsum('ij->j', x)",
    "T.einsum('ii->i', a), T.einsum('ii', a), T.einsum('i,j->ji', u, v), T.einsum('ij,ij->i', x, y), T.einsum('ji', x)",
    "T.einsum('bhqd,bhkd->bhqk', query, key), T.einsum('ij,jk,lk->il', x, a, y), T.einsum('ij,ij->j', column, x)",
    "T.tensordot(cube, a, 1), T.tensordot(cube, deep, ([0, 2], [0, 1])), T.einsum('b...n,bnk->k...', [cube, deep])",
    # In place
    "r = x * 1; r += y; r *= z; r -= 1; r /= positive; r **= 2; r",
    "r = x.exp() + 0; r.mul_(0.9).add_(y, alpha=0.1).addcmul_(y, z, value=2).lerp_(z, 0.2).clamp_(-1, 1).neg_(); r",
    "r = x.new_ones(3, n); r.mul_(x).masked_fill_(mask, 0).tril_(); r",
    "r = i.clone(); r //= j; r %= 5; r |= 8; r <<= 1; m = mask.clone(); m &= other; r, m",
    "r = x * 1; first = r[0]; r.mul_(2); second = r[1:]; second.copy_(v); first.sub_(u); r, first, second",
    "r = a * 1; r.fill_diagonal_(0); r.diagonal(1).add_(s); r.t()[0].zero_(); r.view(-1)[-1].fill_(3); r",
    "r = x * 1; r.unsqueeze_(0).transpose_(0, 2).squeeze_(2); row = (y * 1)[0]; row.unsqueeze_(1); r, row",
    ("p = unit.detach(); T.bernoulli(p), p.multinomial(1), p.multinomial(5, True), "
     "p.multinomial(n), T.normal(p, 2)", "ours"),
)  # fmt: skip

CASES = PRIMITIVES + COMPOSITES
