"""Small complete programs, written the way their authors would write them for eager mode."""

import numpy as np

import refrt as paddle
import refrt.nn.functional as F
from casekit import case, f32, i64, ids
from refrt import nn


def scalar(value):
    return np.array(value, dtype=np.float32)


class Mlp(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(0.3), nn.Linear(6, 3))
        self.loss = nn.CrossEntropyLoss()

    def forward(self, x, labels):
        logits = self.net(x)
        accuracy = (logits.argmax(-1) == labels).astype("float32").mean()
        return self.loss(logits, labels), accuracy


case(Mlp, (f32(4, 4), ids(4, high=3)), (f32(1, 4, seed=1), i64([2])))


class LeNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(1, 2, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2D(2),
            nn.Conv2D(2, 3, 3),
            nn.Tanh(),
            nn.AvgPool2D(2),
        )
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(3, 4))

    def forward(self, images):
        return F.log_softmax(self.classifier(self.features(images)))


case(LeNet, (f32(2, 1, 8, 8, seed=3),), (f32(1, 1, 8, 8, seed=1),), train=True)


class ResidualBlock(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2D(2, 3, 3, stride=2, padding=1, bias_attr=False)
        self.norm1 = nn.BatchNorm2D(3)
        self.conv2 = nn.Conv2D(3, 3, 1, bias_attr=False)
        self.norm2 = nn.BatchNorm2D(3)
        self.shortcut = nn.Conv2D(2, 3, 1, stride=2)
        self.pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, x):
        y = self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x)))))
        y += x if self.shortcut is None else self.shortcut(x)
        return self.pool(F.relu(y)).flatten(1)


case(ResidualBlock, (f32(2, 2, 4, 4, seed=3),), (f32(3, 2, 4, 4, seed=2),), train=True, modes="eager static")


class LstmCellWithLengths(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(2, 3)

    def forward(self, x, lengths):
        h = c = paddle.zeros([x.shape[0], 3])
        for t in range(lengths.max()):
            _, (new_h, new_c) = self.cell(x[:, t], (h, c))
            alive = (lengths > t).unsqueeze(1)
            h, c = paddle.where(alive, new_h, h), paddle.where(alive, new_c, c)
        return h, c


case(
    LstmCellWithLengths,
    (f32(2, 4, 2), i64([4, 2])),
    (f32(3, 2, 2), i64([1, 2, 0])),
    (f32(1, 2, 2), i64([0])),
    train=True,
)


class BidirectionalLstm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2, num_layers=2, direction="bidirect")

    def forward(self, x):
        outputs, (h, c) = self.lstm(x)
        return outputs, h, c


case(BidirectionalLstm, (f32(2, 3, 2),), (f32(1, 1, 2, seed=1),), train=True)


class EncoderLayerWithPadding(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(4, 2, 6, dropout=0.1, activation="gelu")

    def forward(self, x, lengths):
        padding = paddle.arange(x.shape[1]).unsqueeze(0) >= lengths.unsqueeze(1)
        return self.encoder(x, padding.astype("float32").unsqueeze([1, 2]) * -1e4)


case(EncoderLayerWithPadding, (f32(2, 3, 4, seed=1), i64([3, 2])), (f32(1, 2, 4, seed=2), i64([2])))


class GreedyGpt(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 4)
        self.positions = nn.Embedding(12, 4)
        self.qkv = nn.Linear(4, 12, bias_attr=False)
        self.head = nn.Linear(4, 7, bias_attr=False)

    def step(self, tokens, cache):
        offset = cache["k"].shape[0]
        where = paddle.arange(offset, offset + tokens.shape[0])
        x = F.layer_norm(self.words(tokens) + self.positions(where), [4])
        q, k, v = self.qkv(x).chunk(3, axis=-1)
        cache["k"], cache["v"] = paddle.concat([cache["k"], k]), paddle.concat([cache["v"], v])
        attention = F.softmax(q[-1:] @ cache["k"].T / 2)
        return F.log_softmax(self.head(x[-1:] + attention @ cache["v"]))[0]

    def forward(self, prompt, eos, limit):
        cache = {"k": paddle.zeros([0, 4]), "v": paddle.zeros([0, 4])}
        tokens, fresh, score = prompt, prompt, paddle.zeros([])
        while tokens.shape[0] < limit:
            log_probs = self.step(fresh, cache)
            fresh = log_probs.argmax().reshape([1])
            tokens = paddle.concat([tokens, fresh])
            score = score + log_probs.max()
            if fresh[0] == eos:
                break
        return tokens, score


case(
    GreedyGpt,
    (i64([1, 2]), i64(-1), i64(7)),
    (i64([1, 2]), i64(3), i64(9)),
    (i64([4, 0, 5]), i64(3), i64(3)),
    train=True,
)


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.cell = nn.GRUCell(3, 3)
        self.out = nn.Linear(3, 5)

    def forward(self, context, steps):
        beams, vocabulary = 2, 5
        state = context.unsqueeze(0).tile([beams, 1])
        sequences = paddle.zeros([beams, 1], "int64")
        scores = paddle.to_tensor([0.0, -1e4])
        for _ in range(steps):
            output, state = self.cell(self.embed(sequences[:, -1]), state)
            candidates = scores.unsqueeze(1) + F.log_softmax(self.out(output) * 4)
            scores, flat = paddle.topk(candidates.flatten(), beams)
            parent, token = flat // vocabulary, flat % vocabulary
            state = paddle.gather(state, parent)
            sequences = paddle.concat([paddle.gather(sequences, parent), token.unsqueeze(1)], axis=1)
        return sequences, scores


case(BeamSearch, (f32(3), i64(4)), (f32(3, seed=1), i64(2)), (f32(3), i64(0)), train=True)


class MixtureOfExperts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(3, 3)
        self.experts = nn.LayerList([nn.Linear(3, 2) for _ in range(3)])

    def forward(self, x):
        gates = F.softmax(self.router(x))
        choice = gates.argmax(-1)
        out = paddle.zeros([x.shape[0], 2])
        for number, expert in enumerate(self.experts):
            rows = paddle.nonzero(choice == number).flatten()
            if rows.shape[0] == 0:
                continue
            weight = paddle.gather(gates[:, number], rows).unsqueeze(1)
            out = paddle.index_add(out, rows, 0, expert(paddle.gather(x, rows)) * weight)
        return out, choice


case(MixtureOfExperts, (f32(6, 3, seed=1) * 2,), (f32(1, 3),), (f32(3, 3, seed=2),), train=True)


class AdaptiveComputationTime(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.SimpleRNNCell(2, 3)
        self.halt = nn.Linear(3, 1)

    def forward(self, x, eagerness):
        state = mixed = paddle.zeros([1, 3])
        spent, ponder = paddle.zeros([]), 0
        while ponder < 6:
            _, state = self.cell(x, state)
            p = F.sigmoid(self.halt(state) + eagerness).sum()
            ponder += 1
            if spent + p > 0.99:
                mixed = mixed + (1 - spent) * state
                break
            mixed = mixed + p * state
            spent = spent + p
        return mixed, 1 - spent + ponder


case(
    AdaptiveComputationTime,
    (f32(1, 2), scalar(-1)),
    (f32(1, 2), scalar(7)),
    (f32(1, 2, seed=1), scalar(-4)),
    train=True,
)


def conjugate_gradient(m, b, tolerance):
    a = m @ m.T + 4 * paddle.eye(4)
    x, residual, direction = paddle.zeros_like(b), b, b
    size = residual @ residual
    for _ in range(3):
        if size.sqrt() < tolerance:
            break
        product = a @ direction
        alpha = size / (direction @ product)
        x = x + alpha * direction
        residual = residual - alpha * product
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return x


case(
    conjugate_gradient,
    (f32(4, 4), f32(4, seed=1), scalar(1e-3)),
    (f32(4, 4), f32(4, seed=1), scalar(1.0)),
    (f32(4, 4), f32(4, seed=1), scalar(9.0)),
)


def newton_cube_root(target):
    x = paddle.ones_like(target)
    iterations = paddle.zeros([], "int64")
    while (x**3 - target).abs().max() > 0.01 and iterations < 20:
        x = x - (x**3 - target) / (3 * x**2)
        iterations += 1
    return x, iterations


case(newton_cube_root, (np.float32([2, 9]),), (np.float32([1.001, 0.998]),), (np.float32([0.5, 1.5]),))


def sinkhorn(cost, tolerance):
    kernel = paddle.exp(-cost)
    rows, columns = cost.shape
    u, v = paddle.ones([rows]), paddle.ones([columns])
    error = float("inf")
    while error > tolerance:
        u = 1 / (rows * (kernel @ v))
        v = 1 / (columns * (kernel.T @ u))
        error = (u * (kernel @ v) - 1 / rows).abs().sum()
    plan = u.unsqueeze(1) * kernel * v
    return plan, (plan * cost).sum()


case(sinkhorn, (f32(3, 3, seed=1), scalar(0.013)), (f32(2, 4, seed=2), scalar(0.5)))


def adaptive_heun_ode(y, end):
    def slope(state):
        return paddle.stack([state[1], -paddle.sin(state[0]) - 0.2 * state[1]])

    t, step, rejected = 0.0, 0.5, 0
    while t < end:
        k1 = slope(y)
        k2 = slope(y + step * k1)
        error = (step * (k2 - k1)).abs().max() / 2
        if error > 0.05:
            step /= 2
            rejected += 1
            continue
        y = y + step * (k1 + k2) / 2
        t += step
        if error < 0.015:
            step *= 2
    return y, t, rejected


case(
    adaptive_heun_ode,
    (np.float32([1.2, 0.0]), scalar(1.9)),
    (np.float32([0.05, 0.02]), scalar(1.2)),
    (np.float32([1.2, 0.0]), scalar(-1)),
    modes="eager static",
)


def non_maximum_suppression(boxes, scores):
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    order = paddle.argsort(scores, descending=True)
    keep = []
    while order.shape[0] > 0:
        best, rest = order[0], order[1:]
        keep.append(best)
        if rest.shape[0] == 0:
            break
        low = paddle.maximum(boxes[best, :2], boxes[rest][:, :2])
        high = paddle.minimum(boxes[best, 2:], boxes[rest][:, 2:])
        overlap = (high - low).clip(min=0).prod(1)
        order = rest[overlap / (areas[best] + areas[rest] - overlap) < 0.4]
    kept = paddle.stack(keep)
    return kept, boxes[kept]


BOXES = np.float32(
    [[0, 0, 2, 2], [0.1, 0.2, 2.1, 2.2], [3, 3, 5, 5], [3.2, 3.1, 5.1, 5.3], [1.5, 1.4, 3.5, 3.4]]
)
case(
    non_maximum_suppression,
    (BOXES, np.float32([0.6, 0.9, 0.8, 0.5, 0.1])),
    (BOXES[:2], np.float32([0.7, 0.2])),
    (BOXES[:1], np.float32([0.3])),
)


def regressor():
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    for number, parameter in enumerate(net.parameters()):
        parameter.set_value(f32(*parameter.shape, seed=20 + number) * 0.5)
    return net


def fit(net, optimizer, x, y, steps, scheduler=None):
    losses = []
    for _ in range(steps):
        loss = F.mse_loss(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if scheduler is not None:
            scheduler.step()
        losses.append(loss.item())
    return losses, optimizer.get_lr(), net.state_dict()


DATA = f32(6, 3, seed=1), f32(6, 1, seed=2)


def train_sgd_step_decay(x, y, steps):
    net = regressor()
    scheduler = paddle.optimizer.lr.StepDecay(0.1, step_size=2, gamma=0.5)
    optimizer = paddle.optimizer.SGD(scheduler, parameters=net.parameters(), weight_decay=0.01)
    return fit(net, optimizer, x, y, steps, scheduler)


case(train_sgd_step_decay, (*DATA, 5), (*DATA, 0), modes="eager", grad=False)


def train_momentum_clip_by_value(x, y, steps, nesterov):
    net = regressor()
    optimizer = paddle.optimizer.Momentum(
        0.05,
        momentum=0.8,
        parameters=net.parameters(),
        use_nesterov=nesterov,
        grad_clip=nn.ClipGradByValue(0.2),
    )
    return fit(net, optimizer, x, y, steps)


case(train_momentum_clip_by_value, (*DATA, 4, False), (*DATA, 3, True), modes="eager", grad=False)


def train_adam_cosine_global_norm(x, y, steps, limit):
    net = regressor()
    scheduler = paddle.optimizer.lr.CosineAnnealingDecay(0.05, T_max=6)
    optimizer = paddle.optimizer.Adam(
        scheduler, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(limit)
    )
    return fit(net, optimizer, x, y, steps, scheduler)


case(train_adam_cosine_global_norm, (*DATA, 5, 0.3), (*DATA, 3, 100.0), modes="eager", grad=False)


def train_adamw_warmup_no_decay_on_biases(x, y, steps):
    net = regressor()
    decayed = {parameter.name for parameter in net.parameters() if parameter.ndim > 1}
    scheduler = paddle.optimizer.lr.LinearWarmup(0.05, warmup_steps=3, start_lr=0.01, end_lr=0.05)
    optimizer = paddle.optimizer.AdamW(
        scheduler,
        parameters=net.parameters(),
        weight_decay=0.3,
        apply_decay_param_fun=lambda name: name in decayed,
    )
    return fit(net, optimizer, x, y, steps, scheduler)


case(train_adamw_warmup_no_decay_on_biases, (*DATA, 5), (*DATA, 1), modes="eager", grad=False)
