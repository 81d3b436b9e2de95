"""The tensor functions as methods and operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ranvier.core.ops import (
    arithmetic,
    conversion,
    creation,
    gathering,
    indexing,
    inplace,
    joining,
    linalg,
    logic,
    random,
    reductions,
    shaping,
    sorting,
    transcendental,
)
from ranvier.core.ops.arguments import Operand, is_operand
from ranvier.core.ops.inplace import in_place, reshaping

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not is_operand(other):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return logic.where(condition, self, other)


class Methods:
    """The base of `Tensor`."""

    __slots__ = ()

    __add__ = _operator(arithmetic.add)
    __radd__ = _operator(arithmetic.add, reflected=True)
    __iadd__ = _operator(in_place(arithmetic.add))
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True)
    __isub__ = _operator(in_place(arithmetic.sub))
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _operator(arithmetic.mul, reflected=True)
    __imul__ = _operator(in_place(arithmetic.mul))
    __truediv__ = _operator(arithmetic.true_divide)
    __rtruediv__ = _operator(arithmetic.true_divide, reflected=True)
    __itruediv__ = _operator(in_place(arithmetic.true_divide))
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __ifloordiv__ = _operator(in_place(arithmetic.floor_divide))
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _operator(arithmetic.remainder, reflected=True)
    __imod__ = _operator(in_place(arithmetic.remainder))
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __ipow__ = _operator(in_place(arithmetic.pow))
    __matmul__ = _operator(linalg.matmul)
    __rmatmul__ = _operator(linalg.matmul, reflected=True)
    __xor__ = _operator(logic.bitwise_xor)
    __rxor__ = _operator(logic.bitwise_xor, reflected=True)
    __ixor__ = _operator(in_place(logic.bitwise_xor))
    __lshift__ = _operator(logic.bitwise_left_shift)
    __rlshift__ = _operator(logic.bitwise_left_shift, reflected=True)
    __ilshift__ = _operator(in_place(logic.bitwise_left_shift))
    __rshift__ = _operator(logic.bitwise_right_shift)
    __rrshift__ = _operator(logic.bitwise_right_shift, reflected=True)
    __irshift__ = _operator(in_place(logic.bitwise_right_shift))
    __and__ = _operator(logic.bitwise_and)
    __rand__ = _operator(logic.bitwise_and, reflected=True)
    __iand__ = _operator(in_place(logic.bitwise_and))
    __or__ = _operator(logic.bitwise_or)
    __ror__ = _operator(logic.bitwise_or, reflected=True)
    __ior__ = _operator(in_place(logic.bitwise_or))
    __eq__ = _operator(logic.eq)  # type: ignore[assignment]
    __ne__ = _operator(logic.ne)  # type: ignore[assignment]
    __lt__ = _operator(logic.lt)
    __le__ = _operator(logic.le)
    __gt__ = _operator(logic.gt)
    __ge__ = _operator(logic.ge)
    __neg__ = arithmetic.neg
    __abs__ = arithmetic.abs
    __invert__ = logic.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __array__ = conversion.as_array
    __dlpack__ = conversion.as_dlpack
    __repr__ = conversion.describe

    abs = arithmetic.abs
    add = arithmetic.add
    addcdiv = arithmetic.addcdiv
    addcmul = arithmetic.addcmul
    ceil = arithmetic.ceil
    clamp = arithmetic.clamp
    clamp_max = arithmetic.clamp_max
    clamp_min = arithmetic.clamp_min
    clip = arithmetic.clamp
    div = arithmetic.div
    floor = arithmetic.floor
    floor_divide = arithmetic.floor_divide
    fmod = arithmetic.fmod
    frac = arithmetic.frac
    lerp = arithmetic.lerp
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    mul = arithmetic.mul
    nan_to_num = arithmetic.nan_to_num
    neg = arithmetic.neg
    pow = arithmetic.pow
    reciprocal = arithmetic.reciprocal
    relu = arithmetic.relu
    remainder = arithmetic.remainder
    round = arithmetic.round
    rsqrt = arithmetic.rsqrt
    sign = arithmetic.sign
    sqrt = arithmetic.sqrt
    square = arithmetic.square
    sub = arithmetic.sub
    true_divide = arithmetic.true_divide
    trunc = arithmetic.trunc

    acos = transcendental.acos
    asin = transcendental.asin
    atan = transcendental.atan
    atan2 = transcendental.atan2
    atanh = transcendental.atanh
    cos = transcendental.cos
    cosh = transcendental.cosh
    erf = transcendental.erf
    erfinv = transcendental.erfinv
    exp = transcendental.exp
    exp2 = transcendental.exp2
    expm1 = transcendental.expm1
    log = transcendental.log
    log10 = transcendental.log10
    log1p = transcendental.log1p
    log2 = transcendental.log2
    logaddexp = transcendental.logaddexp
    logit = transcendental.logit
    sigmoid = transcendental.sigmoid
    sin = transcendental.sin
    sinh = transcendental.sinh
    tan = transcendental.tan
    tanh = transcendental.tanh

    allclose = logic.allclose
    bitwise_and = logic.bitwise_and
    bitwise_not = logic.bitwise_not
    bitwise_or = logic.bitwise_or
    bitwise_xor = logic.bitwise_xor
    eq = logic.eq
    equal = logic.equal
    ge = logic.ge
    gt = logic.gt
    isclose = logic.isclose
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    le = logic.le
    logical_and = logic.logical_and
    logical_not = logic.logical_not
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    lt = logic.lt
    masked_fill = logic.masked_fill
    ne = logic.ne
    tril = logic.tril
    triu = logic.triu
    where = _where

    broadcast_to = shaping.broadcast_to
    contiguous = shaping.contiguous
    diagonal = shaping.diagonal
    expand = shaping.expand
    expand_as = shaping.expand_as
    flatten = shaping.flatten
    flip = shaping.flip
    is_contiguous = shaping.is_contiguous
    movedim = shaping.movedim
    narrow = shaping.narrow
    permute = shaping.permute
    ravel = shaping.ravel
    repeat = shaping.repeat
    reshape = shaping.reshape
    reshape_as = shaping.reshape_as
    rot90 = shaping.rot90
    select = shaping.select
    squeeze = shaping.squeeze
    stride = shaping.stride
    swapaxes = shaping.transpose
    t = shaping.t
    tile = shaping.tile
    transpose = shaping.transpose
    unflatten = shaping.unflatten
    unfold = shaping.unfold
    unsqueeze = shaping.unsqueeze
    view = shaping.view
    view_as = shaping.view_as

    chunk = joining.chunk
    diff = joining.diff
    roll = joining.roll
    split = joining.split
    tensor_split = joining.tensor_split
    unbind = joining.unbind

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    count_nonzero = reductions.count_nonzero
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    log_softmax = reductions.log_softmax
    logsumexp = reductions.logsumexp
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    nanmean = reductions.nanmean
    nansum = reductions.nansum
    norm = reductions.norm
    prod = reductions.prod
    softmax = reductions.softmax
    std = reductions.std
    sum = reductions.sum
    sum_to_size = reductions.sum_to_size
    var = reductions.var

    bincount = gathering.bincount
    gather = gathering.gather
    index_add = gathering.index_add
    index_copy = gathering.index_copy
    index_fill = gathering.index_fill
    index_select = gathering.index_select
    masked_select = gathering.masked_select
    nonzero = gathering.nonzero
    scatter = gathering.scatter
    scatter_add = gathering.scatter_add
    take = gathering.take
    take_along_dim = gathering.take_along_dim
    index_put = indexing.index_put
    index_put_ = indexing.index_put_

    argsort = sorting.argsort
    kthvalue = sorting.kthvalue
    median = sorting.median
    repeat_interleave = sorting.repeat_interleave
    sort = sorting.sort
    topk = sorting.topk
    unique = sorting.unique

    addmm = linalg.addmm
    baddbmm = linalg.baddbmm
    bmm = linalg.bmm
    dot = linalg.dot
    matmul = linalg.matmul
    mm = linalg.mm
    mv = linalg.mv
    outer = linalg.outer
    trace = linalg.trace

    diag = creation.diag
    diag_embed = creation.diag_embed
    new = creation.new
    new_empty = creation.new_zeros
    new_full = creation.new_full
    new_ones = creation.new_ones
    new_tensor = creation.new_tensor
    new_zeros = creation.new_zeros

    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    multinomial = random.multinomial
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    copy_ = inplace.copy_
    detach_ = inplace.detach_
    fill_ = inplace.fill_
    fill_diagonal_ = inplace.fill_diagonal_
    zero_ = inplace.zero_
    abs_ = in_place(arithmetic.abs)
    add_ = in_place(arithmetic.add)
    addcdiv_ = in_place(arithmetic.addcdiv)
    addcmul_ = in_place(arithmetic.addcmul)
    ceil_ = in_place(arithmetic.ceil)
    clamp_ = in_place(arithmetic.clamp)
    clamp_max_ = in_place(arithmetic.clamp_max)
    clamp_min_ = in_place(arithmetic.clamp_min)
    div_ = in_place(arithmetic.div)
    floor_ = in_place(arithmetic.floor)
    lerp_ = in_place(arithmetic.lerp)
    mul_ = in_place(arithmetic.mul)
    nan_to_num_ = in_place(arithmetic.nan_to_num)
    neg_ = in_place(arithmetic.neg)
    pow_ = in_place(arithmetic.pow)
    reciprocal_ = in_place(arithmetic.reciprocal)
    relu_ = in_place(arithmetic.relu)
    remainder_ = in_place(arithmetic.remainder)
    round_ = in_place(arithmetic.round)
    rsqrt_ = in_place(arithmetic.rsqrt)
    sign_ = in_place(arithmetic.sign)
    sqrt_ = in_place(arithmetic.sqrt)
    square_ = in_place(arithmetic.square)
    sub_ = in_place(arithmetic.sub)
    cos_ = in_place(transcendental.cos)
    erf_ = in_place(transcendental.erf)
    erfinv_ = in_place(transcendental.erfinv)
    exp_ = in_place(transcendental.exp)
    log_ = in_place(transcendental.log)
    log1p_ = in_place(transcendental.log1p)
    sigmoid_ = in_place(transcendental.sigmoid)
    sin_ = in_place(transcendental.sin)
    tanh_ = in_place(transcendental.tanh)
    logical_and_ = in_place(logic.logical_and)
    logical_not_ = in_place(logic.logical_not)
    logical_or_ = in_place(logic.logical_or)
    masked_fill_ = in_place(logic.masked_fill)
    tril_ = in_place(logic.tril)
    triu_ = in_place(logic.triu)
    index_add_ = in_place(gathering.index_add)
    index_copy_ = in_place(gathering.index_copy)
    index_fill_ = in_place(gathering.index_fill)
    scatter_ = in_place(gathering.scatter)
    scatter_add_ = in_place(gathering.scatter_add)
    addmm_ = in_place(linalg.addmm)
    clip_ = clamp_
    squeeze_ = reshaping(shaping.squeeze)
    t_ = reshaping(shaping.t)
    transpose_ = reshaping(shaping.transpose)
    unsqueeze_ = reshaping(shaping.unsqueeze)

    bfloat16 = conversion.bfloat16
    bool = conversion.bool
    byte = conversion.byte
    cpu = conversion.cpu
    cuda = conversion.cuda
    double = conversion.double
    float = conversion.float
    half = conversion.half
    int = conversion.int
    item = conversion.item
    long = conversion.long
    numpy = conversion.numpy
    short = conversion.short
    to = conversion.to
    tolist = conversion.tolist
    type = conversion.as_type
    type_as = conversion.type_as
