"""In-place writes, aliases, and state that a Layer keeps between calls."""

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG, MIXED = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1), vec(1.3, -0.6, 0.2)


def setitem_with_constant_indices(x, v):
    y = x * 2
    y[0] = v
    y[1:, ::2] = 0.5
    y[..., -1] = y[..., 1] * 3
    return y


case(setitem_with_constant_indices, (f32(3, 3), POS), (f32(2, 3, seed=1), NEG))


def setitem_with_tensor_index(x, i, v):
    y = x.clone()
    y[i] = v * v
    y[i, 0] += 5
    return y


case(setitem_with_tensor_index, (f32(3, 3), i64(0), POS), (f32(3, 3), i64(2), NEG), (f32(3, 3), i64(-2), POS))


def setitem_with_index_vector(x, rows, v):
    y = x + 1
    y[rows] = v
    return y * y


case(
    setitem_with_index_vector,
    (f32(4, 2), i64([3, 0]), f32(2, 2, seed=1)),
    (f32(4, 2), i64([1]), f32(1, 2, seed=2)),
)


def masked_assignment(x):
    y = x * 1.5
    y[y < 0] = 0.0
    y[x > 1] = 2.0
    return y * x


case(masked_assignment, (MIXED,), (NEG,), (POS,))


def fill_preallocated_in_loop(x, n):
    out = paddle.zeros([4, 3])
    for t in range(n):
        x = paddle.tanh(x + 0.5)
        out[t] = x
    return out


case(fill_preallocated_in_loop, (MIXED, i64(4)), (MIXED, i64(0)), (NEG, i64(2)))


def recurrence_reads_own_writes(x, n):
    y = x.clone()
    for i in range(1, n):
        y[i] = y[i] + 0.5 * y[i - 1]
    return y


case(recurrence_reads_own_writes, (f32(5), i64(5)), (f32(5), i64(1)), (f32(5), i64(3)))


def setitem_on_one_branch(x):
    y = x * 2
    if x.sum() > 0:
        y[0] = x[1] * x[2]
    return y


case(setitem_on_one_branch, (POS,), (NEG,))


def augmented_assignment_rebinds(x):
    # In Paddle `a += b` makes a new tensor, so `kept` does not change.
    y = x * 1.0
    kept = y
    y += 1
    if x.sum() > 0:
        y *= x
    y -= 0.5
    y /= 4
    return y, kept


case(augmented_assignment_rebinds, (POS,), (NEG,))


def inplace_methods_chain(x, y):
    z = x + y
    z.add_(y).scale_(0.5, bias=0.1)
    z.subtract_(x)
    z.tanh_()
    return z


case(inplace_methods_chain, (POS, MIXED), (NEG, POS))


def alias_sees_inplace_in_branch(x):
    y = x * 2
    alias, copy = y, y.clone()
    if x.sum() > 0:
        y.add_(x)
    else:
        y[1] = 9.0
    return alias, copy


case(alias_sees_inplace_in_branch, (POS,), (NEG,))


def alias_in_dict_sees_loop_updates(x, n):
    total = x * 0.5
    holder = {"total": total}
    for _ in range(n):
        total.add_(x * x)
    return holder["total"]


case(alias_in_dict_sees_loop_updates, (POS, i64(3)), (POS, i64(0)))


def zero_first(buffer):
    if buffer[0] > 0:
        buffer[0] = 0.0


def callee_mutates_argument(x):
    y = x * 3
    before = y.sum()
    zero_first(y)
    return y, before


case(callee_mutates_argument, (POS,), (NEG,))


def write_through_basic_slice(x):
    # Basic indexing and reshape give views.
    y = x.clone()
    row = y[0]
    flat = y.reshape([-1])
    row[1] = 7.0
    if x.sum() > 0:
        y[1, 0] = -3.0
    return y + 0, flat + 0


case(write_through_basic_slice, (f32(2, 2),), (f32(2, 2, mean=-3),), grad=False)


def mutates_its_input(x, counts):
    if x.sum() > 0:
        counts[0] += 1
    else:
        counts.add_(paddle.full_like(counts, 10))
    return x * counts.astype("float32"), counts


case(mutates_its_input, (POS, i64([1, 2, 3])), (NEG, i64([1, 2, 3])))


def constant_is_fresh_on_every_call(x, i):
    table = paddle.to_tensor([1.0, 2.0, 3.0])
    table[i] = table[i] * 10
    return table * x


case(constant_is_fresh_on_every_call, (POS, i64(0)), (POS, i64(2)), (POS, i64(0)))


class BufferMovingAverage(nn.Layer):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 3)
        self.register_buffer("average", paddle.zeros([3]))
        self.register_buffer("updates", paddle.zeros([], "int64"))

    def forward(self, x):
        y = self.proj(x)
        if x.mean() > 0:
            paddle.assign(0.8 * self.average + 0.2 * y.detach().mean(0), self.average)
            self.updates.add_(paddle.ones([], "int64"))
        return y - self.average


case(
    BufferMovingAverage,
    (f32(2, 3, mean=1),),
    (f32(2, 3, mean=-3),),
    (f32(2, 3, mean=2, seed=1),),
    train=True,
    modes="eager static",
)


class BufferRebound(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", paddle.ones([3]))

    def forward(self, x, n):
        for _ in range(n):
            self.memory = self.memory * 0.5 + x.detach()
        return x + self.memory


case(BufferRebound, (POS, i64(2)), (NEG, i64(0)), (MIXED, i64(1)), train=True, modes="eager static")


class RingBufferSurvivesSaving(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("ring", paddle.zeros([2, 3]))
        self.register_buffer("cursor", paddle.zeros([1], "int64"))

    def forward(self, x):
        self.ring[self.cursor[0]] = x
        paddle.assign((self.cursor + 1) % 2, self.cursor)
        return self.ring.sum(0)


case(RingBufferSurvivesSaving, (POS,), (NEG,), (MIXED,), train=True, grad=False)


class AttributeAsScratch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 3)

    def penalise(self, y):
        self.penalty = self.penalty + (y * y).mean()

    def forward(self, x, n):
        self.penalty = paddle.zeros([])
        for _ in range(n):
            x = self.proj(x)
            self.penalise(x)
        return x, self.penalty


case(AttributeAsScratch, (POS, i64(2)), (POS, i64(0)), (NEG, i64(1)), train=True)


class BatchNormInBranch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.always = nn.BatchNorm2D(2, momentum=0.7)
        self.sometimes = nn.BatchNorm1D(2)

    def forward(self, x):
        y = paddle.tanh(self.always(x)).mean([2, 3])
        if x.mean() > 0:
            y = y + self.sometimes(x[:, :, 0, 0])
        return y


case(
    BatchNormInBranch,
    (f32(4, 2, 2, 2, mean=1, seed=5),),
    (f32(4, 2, 2, 2, mean=-1, seed=6),),
    (f32(5, 2, 2, 2, mean=1, seed=7),),
    train=True,
    modes="eager static",
)


class PythonCounterAcrossCalls(nn.Layer):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


case(PythonCounterAcrossCalls, (POS,), (POS,), (NEG,), train=True, modes="eager static", may_refuse=True)
