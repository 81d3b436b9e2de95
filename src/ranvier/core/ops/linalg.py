"""Products of vectors and matrices."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ranvier.core.dispatch import apply, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.ops.arguments import promoted, resolve_dims
from ranvier.core.ops.creation import as_tensor
from ranvier.core.ops.shaping import owned, relabel
from ranvier.core.primitives import products

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = ["addmm", "baddbmm", "bmm", "cdist", "dot", "einsum", "matmul", "mm", "mv", "outer", "tensordot", "trace"]


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product over the last two dimensions. Those before broadcast; a vector counts as a row or column."""
    a, b = (x if is_tensor(x) else as_tensor(x) for x in (input, other))
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ShapeError(
            f"matmul: cannot multiply shapes {a.shape} and {b.shape}. "
            "The last size on the left must equal the number of rows on the right."
        )
    if b.ndim == 1:
        return relabel(matmul(a, b.unsqueeze(1)), a.shape[:-1])
    if b.ndim == 2 and a.ndim != 2:  # one large product rather than many small ones
        return relabel(matmul(a.reshape(prod(a.shape[:-1]), a.shape[-1]), b), a.shape[:-1] + b.shape[1:])
    if a.ndim == 1:
        return relabel(matmul(a.unsqueeze(0), b), b.shape[:-2] + b.shape[-1:])
    return apply(products.matmul, a, b)


def _with_ranks(op: str, a: Tensor, b: Tensor, *ranks: int) -> Tensor:
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"{op}: cannot multiply shapes {a.shape} and {b.shape}. `@` takes any ranks and broadcasts.")
    return matmul(a, b)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _with_ranks("dot", input, tensor, 1, 1)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _with_ranks("mv", input, vec, 2, 1)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _with_ranks("mm", input, mat2, 2, 2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _with_ranks("bmm", input, mat2, 3, 3)


def _blend(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    product = product if alpha == 1 else product * alpha
    return product.add(input.broadcast_to(product.shape), alpha=beta) if beta else product


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, mm(mat1, mat2), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, bmm(batch1, batch2), beta, alpha)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if input.ndim != 1 or vec2.ndim != 1:
        raise ShapeError(f"outer: expected two vectors, got shapes {input.shape} and {vec2.shape}")
    return input.unsqueeze(1) * vec2


def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise ShapeError(f"trace: expected a matrix, got shape {input.shape}")
    return input.diagonal().sum()


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The distance between each row of `x1` and each row of `x2`."""
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist: the rows of shapes {x1.shape} and {x2.shape} differ in length")
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    pairs = (range(a.ndim - dims, a.ndim), range(dims)) if isinstance(dims, int) else dims
    left, right = (resolve_dims("tensordot", named, x.ndim) for named, x in zip(pairs, (a, b), strict=True))
    shared = dict(zip(right, left, strict=True))
    first, second = list(range(a.ndim)), [shared.get(dim, a.ndim + dim) for dim in range(b.ndim)]
    return _contract("tensordot", [a, b], [first, second], [label for label in first + second if label not in left])


Labels = list[Any]  # a name for each dimension


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums of products in Einstein's notation, such as "bik,bkj->bij". Operands are multiplied from left to right."""
    tensors = list(operands[0] if len(operands) == 1 and not is_tensor(operands[0]) else operands)
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors) or not all(re.fullmatch(r"[a-zA-Z]*(\.{3})?[a-zA-Z]*", x) for x in [*terms, right]):
        raise ShapeError(f"einsum: {equation!r} is not an equation for {len(tensors)} operands")
    inputs = [_labels(term, x.ndim - len(term) + 3) for term, x in zip(terms, tensors)]
    if [len(labels) for labels in inputs] != [x.ndim for x in tensors]:
        raise ShapeError(f"einsum: {equation!r} does not fit shapes {[x.shape for x in tensors]}")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str)))
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise ShapeError(f"einsum: each letter of the result of {equation!r} must occur once, and in an operand")
    return _contract("einsum", tensors, inputs, output)


def _labels(term: str, unnamed: int) -> Labels:
    """The letters of a term, with numbers for its `unnamed` dimensions, counted from the right as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *range(-unnamed if dots else 0, 0), *after]


def _contract(op: str, tensors: list[Tensor], inputs: list[Labels], output: Labels) -> Tensor:
    sizes: dict[Any, int] = {}
    for x, labels in zip(tensors, inputs):
        for label, size in zip(labels, x.shape):
            if size != 1 and sizes.setdefault(label, size) != size:
                shapes = [x.shape for x in tensors]
                raise ShapeError(f"{op}: dimension {label!r} has sizes {sizes[label]} and {size} in shapes {shapes}")
    terms = [_distinct(x, labels) for x, labels in zip(promoted(*tensors), inputs)]
    result, names = terms.pop(0)
    while terms:
        x, labels = terms.pop(0)
        needed = {*output, *(label for _, later in terms for label in later)}
        result, names = _pair(
            *_summed(result, names, {*needed, *labels}), *_summed(x, labels, {*needed, *names}), needed
        )
    result, names = _summed(result, names, set(output))
    result = _arranged(result, names, *[[label] for label in output])
    return owned(result) if len(tensors) > 1 else result


def _distinct(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """`x` with a diagonal for each label that it has twice, and without dimensions of size 1, which broadcast."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first, second, *_ = (dim for dim, name in enumerate(labels) if name == label)
            x = x.diagonal(0, first, second)
            labels = [name for dim, name in enumerate(labels) if dim not in (first, second)] + [label]
    return x.squeeze(), [label for label, size in zip(labels, x.shape) if size != 1]


def _summed(x: Tensor, labels: Labels, kept: set[Any]) -> tuple[Tensor, Labels]:
    dims = [dim for dim, label in enumerate(labels) if label not in kept]
    return x.sum(dims) if dims else x, [label for label in labels if label in kept]


def _arranged(x: Tensor, labels: Labels, *groups: Labels) -> Tensor:
    """`x` with one dimension for each group of labels. A label that it lacks has size 1."""
    dims = [[labels.index(label) for label in group if label in labels] for group in groups]
    shape = [prod(x.shape[dim] for dim in group) for group in dims]
    return x.permute([dim for group in dims for dim in group]).reshape(shape)


def _pair(a: Tensor, left: Labels, b: Tensor, right: Labels, needed: set[Any]) -> tuple[Tensor, Labels]:
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    names = batch + rows + columns
    if not inner:
        singly = [[label] for label in names]
        return _arranged(a, left, *singly) * _arranged(b, right, *singly), names
    singly = [[label] for label in batch]
    product = matmul(_arranged(a, left, *singly, rows, inner), _arranged(b, right, *singly, inner, columns))
    sizes = dict(zip(left + right, a.shape + b.shape))
    return relabel(product, tuple(sizes[label] for label in names)), names
