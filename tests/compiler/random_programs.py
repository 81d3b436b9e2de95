"""Random tensor programs, as lines of Python that a failing test can print."""

import math
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import ranvier as rv
import ranvier.nn.functional as F
from tests.core.cases import assert_same, gradients

SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 49, 65)
MOST_ELEMENTS = 20_000

UNARY = (
    "-{}", "{}.relu()", "{}.tanh()", "{}.sigmoid()", "{}.sin()", "{}.abs()", "{}.erf()", "({} * 0.3).exp()", "{} ** 2",
    "({} ** 2 + 1).log()", "({}.abs() + 0.5).sqrt()", "F.gelu({})", "{} * 1.5 + 1", "{}.clamp(-0.7, 0.9)", "{}.clone()",
    "{}.detach() * 2", "F.dropout({}, 0.3)", "{0} * {0}.sigmoid() + {0}.sigmoid()",
)  # fmt: skip
BINARY = (
    "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} / ({1} ** 2 + 1)", "rv.maximum({0}, {1} + 0.1)",
    "rv.where({0} > 0.1, {0}, {1})", "({0} + {1}).relu()", "{0} * ({1} < 0.2)",
)  # fmt: skip
MIXED = (
    "({0}.double() * 1.1).to({0}.dtype)", "{0} + ({0} * 3.3).long() % 3", "{0} * (({0} * 2.7).int() & 1)",
    "{0} + ({0}.abs() * 9.1).byte() // 4", "{0} * (({0} > 0.1) ^ ({0} < 0.9))", "{0} - ({0} > 0.3).sum() / {0}.numel()",
)  # fmt: skip


@dataclass
class Program:
    seed: int
    inputs: dict = field(default_factory=dict)  # name -> (array, requires_grad)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def __str__(self):
        inputs = [
            f"# {name}: {array.dtype}{array.shape}{' grad' * grad}" for name, (array, grad) in self.inputs.items()
        ]
        return "\n".join([f"# seed {self.seed}", *inputs, self.source()])

    def source(self):
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return "\n    ".join([f"def program({', '.join(self.inputs)}):", *body])

    def run(self, transform=lambda function: function, dtype=np.float32, steps=2):
        """The outputs and gradients of each step, then the inputs, which steps may have written to."""
        scope = {"rv": rv, "F": F}
        exec(self.source(), scope)
        program = scope["program"]

        def step(*inputs):
            results = program(*inputs)
            return [x.detach().clone() for x in results] + gradients(results, inputs)

        rv.manual_seed(self.seed)
        tensors = [
            rv.tensor(array.astype(dtype) if array.dtype.kind == "f" else array, requires_grad=grad)
            for array, grad in self.inputs.values()
        ]
        step = transform(step)
        return [x for _ in range(steps) for x in step(*tensors)] + tensors

    def is_steady(self):
        """Whether rounding matters little here, so that a compiled result that differs is a fault."""
        try:
            single, double = self.run(), self.run(dtype=np.float64)
            assert all(x.isfinite().all() for x in single)
            assert_same(single, [b.to(a.dtype) for a, b in zip(single, double)], slack=0.5)
        except (AssertionError, RuntimeError):  # the second: it overwrites what its gradient needs
            return False
        return True


class Writer:
    """Grows a program line by line, running each to learn its shape."""

    def __init__(self, seed, attempt):
        self.choose = random.Random(f"{seed}/{attempt}")
        self.rng = np.random.default_rng([seed, attempt])
        self.program = Program(seed)
        self.scope = {"rv": rv, "F": F}
        self.values = []
        self.sizes = self.choose.sample(SIZES, 3)

    def input(self, array, grad=False):
        name = f"in{len(self.program.inputs)}"
        self.program.inputs[name] = (array, grad)
        self.scope[name] = rv.tensor(array, requires_grad=grad)
        return name

    def fresh(self, shape, scale=1.0):
        if math.prod(shape) > 8 * MOST_ELEMENTS:
            raise RuntimeError("too large")
        array = np.asarray(self.rng.standard_normal(shape) * scale, np.float32)
        return self.input(array, self.choose.random() < 0.7)

    def shaped(self, shape):
        """A value of this shape: an earlier one if possible, which makes results shared."""
        earlier = [name for name in self.values if self.scope[name].shape == tuple(shape)]
        return self.choose.choice(earlier) if earlier and self.choose.random() < 0.75 else self.fresh(shape)

    def size(self):
        return self.choose.choice(self.sizes)

    def slices(self, shape):
        parts = []
        for size in shape:
            start = self.choose.randrange(size)
            stop, step = self.choose.randint(start + 1, size), self.choose.choice((1, 1, 2, 3))
            parts.append(self.choose.choice((":", ":", f"{start}:{stop}:{step}", f"{start}:", str(start))))
        return ", ".join(parts) or "..."

    def elementwise(self, x, shape, dim):
        return self.choose.choice(UNARY).format(x)

    def broadcast(self, x, shape, dim):
        sizes = [size if self.choose.random() < 0.7 else 1 for size in shape][self.choose.choice((0, 0, 1)) :]
        if self.choose.random() < 0.1:
            sizes = [self.size(), *shape]
        return self.choose.choice(BINARY).format(*self.choose.sample([x, self.shaped(sizes)], 2))

    def mixed(self, x, shape, dim):
        return self.choose.choice(MIXED).format(x)

    def view(self, x, shape, dim):
        window = self.choose.randint(1, min(shape[dim], 3))
        return self.choose.choice(
            (
                f"{x}.permute({self.choose.sample(range(len(shape)), len(shape))})",
                f"{x}[{self.slices(shape)}]",
                f"{x}.flip({dim})",
                f"{x}.flatten({dim})",
                f"{x}.reshape({self.choose.sample(shape, len(shape))})",
                f"{x}.unsqueeze({dim}).expand({[*shape[:dim], self.choose.randint(1, 3), *shape[dim:]]})",
                f"{x}.unfold({dim}, {window}, {self.choose.randint(1, 2)})",
                f"{x}.chunk(3, {dim})[{self.choose.choice((0, -1))}]",
            )
        )

    def reduce(self, x, shape, dim):
        dims = self.choose.sample(range(len(shape)), self.choose.randint(1, len(shape)))
        keep = self.choose.random() < 0.5
        return self.choose.choice(
            (
                f"{x}.{self.choose.choice(('sum', 'mean', 'amax', 'amin', 'logsumexp'))}({dims}, {keep})",
                f"{x}.sum({dims}, {keep})",
                f"{x}.{self.choose.choice(('softmax', 'log_softmax', 'cumsum'))}({dim})",
                f"({x} - {x}.mean({dims}, True)) / ({x}.var({dims}, False, True) + 0.1).sqrt()",
                f"{x}.max({dim}, {keep}).values",
                f"{x}.sort({dim}).values",
            )
        )

    def matmul(self, x, shape, dim):
        inner, columns = shape[-1], self.size()
        batch = list(shape[:-2]) if self.choose.random() < 0.3 else []
        if self.choose.random() < 0.5:
            product = f"{x} @ {self.fresh([*batch, inner, columns], inner**-0.5)}"
        else:
            product = f"{x} @ {self.shaped([*batch, columns, inner])}.mT"
        if self.choose.random() < 0.5:
            return self.choose.choice(UNARY[:5]).format(f"({product} + {self.shaped([columns])})")
        return product if len(shape) == 1 or self.choose.random() < 0.8 else f"{x}.mT @ {self.shaped(shape)}"

    def convolve(self, x, shape, dim):
        if len(shape) != 4:
            shape = (self.choose.randint(1, 3), self.size(), self.choose.randint(3, 9), self.choose.randint(3, 9))
            x = self.fresh(shape)
        groups = self.choose.choice([1, 1, *(g for g in (2, shape[1]) if shape[1] % g == 0)])
        kernel = [self.choose.randint(1, 3) for _ in range(2)]
        filters = self.size() if groups == 1 else groups * self.choose.randint(1, 2)
        weight = self.fresh([filters, shape[1] // groups, *kernel], (4 * shape[1] / groups) ** -0.5)
        stride, padding, dilation = (
            tuple(self.choose.choice(c) for _ in "hw") for c in ((1, 1, 2), (0, 1, 2), (1, 1, 2))
        )
        result = f"F.conv2d({x}, {weight}, {self.shaped([filters])}, {stride}, {padding}, {dilation}, {groups})"
        return self.choose.choice(("{}", "{}.relu()", "F.max_pool2d({}, 2)", "F.avg_pool2d({}, 2, 1)")).format(result)

    def attend(self, x, shape, dim):
        if len(shape) < 2:
            return x
        keys = [*shape[:-2], self.size(), shape[-1]]
        causal = self.choose.random() < 0.5
        return f"F.scaled_dot_product_attention({x}, {self.shaped(keys)}, {self.shaped(keys)}, is_causal={causal})"

    def join(self, x, shape, dim):
        other = self.shaped([*shape[:dim], self.choose.choice((shape[dim], self.size())), *shape[dim + 1 :]])
        padding = [self.choose.randint(0, 2) for _ in range(2 * min(len(shape), 2))]
        return self.choose.choice(
            (
                f"rv.cat([{x}, {other}], {dim})",
                f"rv.cat([{other}.tanh(), {x}, {other}], {dim})",
                f"rv.stack([{x}, {x} * 2], {dim})",
                f"F.pad({x}, {padding}, value={self.choose.choice((0, 0.5))})",
                f"{x}.roll(1, {dim})",
            )
        )

    def index(self, x, shape, dim):
        count = self.choose.randint(1, shape[dim])
        rows = [*shape[:dim], count, *shape[dim + 1 :]]
        kind = self.choose.choice(("index_select", "gather", "index_add", "index_copy", "scatter_add", "select"))
        if kind == "index_copy":  # which of equal indices gets the gradient is not defined
            index = self.rng.permutation(shape[dim])[:count]
        else:
            index = self.rng.integers(
                0, shape[dim], {"gather": rows, "scatter_add": rows, "select": ()}.get(kind, count)
            )
        source = f", {self.shaped(rows)}" if kind.endswith(("add", "copy")) else ""
        return f"{x}.{kind}({dim}, {self.input(np.asarray(index))}{source})"

    def write(self, x, shape, dim):
        """Changes a value, or an input, through a view. Views taken earlier see the change."""
        target = self.choose.choice((x, f"{x}.transpose(0, {dim})"))
        target += f"[{self.slices(eval(target, self.scope).shape)}]"
        value = self.shaped(eval(target, self.scope).shape[self.choose.choice((0, 0, 1)) :])
        if x in self.program.inputs:
            value += ".detach()"
        form = self.choose.choice(("{0} = {1} * 0.5", "{0} += {1}.tanh()", "{0} = 0.25", "{0}.mul_(0.5)"))
        self.execute(form.format(target, value))
        return x

    def scan(self, x, shape, dim):
        state, reverse = self.shaped(shape[1:]), self.choose.random() < 0.3
        if len(shape) > 1 and self.choose.random() < 0.7:
            into, around = (self.fresh([shape[-1]] * 2, 0.7 * shape[-1] ** -0.5) for _ in range(2))
            update = f"(row @ {into} + h @ {around} + {self.shaped(shape[-1:])}).tanh()"
        else:
            update = f"h * (row + {self.shaped(shape[1:])}).sigmoid() * 0.9 + row.sin()"
        output = self.choose.choice(("new", "h", "new * row", "h.sum()"))
        body = f"lambda h, row: (new := {update}, {output})"
        return f"rv.scan({body}, {state}, {x}, reverse={reverse})[{self.choose.choice((0, 1, 1))}]"

    def execute(self, line):
        exec(line, self.scope)
        self.program.lines.append(line)

    def grow(self):
        weights = {
            self.elementwise: 4, self.broadcast: 5, self.mixed: 1, self.view: 5, self.reduce: 4, self.matmul: 3,
            self.convolve: 1, self.attend: 0.5, self.join: 2, self.index: 2, self.write: 2, self.scan: 1,
        }  # fmt: skip
        x = self.choose.choice(self.values[-2:] if self.choose.random() < 0.7 else self.values)
        shape = self.scope[x].shape
        rule = self.choose.choices(list(weights), list(weights.values()))[0] if shape else self.broadcast
        name = f"v{len(self.values)}"
        try:
            expression = rule(x, shape, self.choose.randrange(len(shape) or 1))
            value = eval(expression, self.scope)
        except RuntimeError:  # a size that does not fit, or a tensor that cannot be written to
            return
        if expression != x and value.numel() <= MOST_ELEMENTS and value.ndim <= 5:
            largest = value.abs().max().item()
            self.execute(f"{name} = ({expression}) / {largest:.0f}" if largest > 8 else f"{name} = {expression}")
            self.values.append(name)

    def finish(self):
        shape = [self.choose.randint(1, 4), self.choose.randint(1, 4), self.size(), self.size()]
        self.values.append(self.fresh(shape[-self.choose.choice((1, 2, 2, 2, 3, 3, 4)) :]))
        for _ in range(self.choose.randint(3, 12)):
            self.grow()
        mentions = Counter(re.findall(r"\bv\d+", " ".join(self.program.lines)))
        unused = [name for name in self.values if mentions[name] == 1]
        self.program.outputs = list(dict.fromkeys([*unused, self.values[-1], self.choose.choice(self.values)]))
        return self.program


def generate(seed):
    programs = (Writer(seed, attempt).finish() for attempt in range(50))
    return next(program for program in programs if program.is_steady())
