"""The problems as imperative programs, for Paddle, refrt and PyTorch. `bind` supplies the framework."""

from problems import LCNET, LCNET_GATED, RESNET

T = F = None


def bind(framework, functional):
    global T, F
    T, F = framework, functional


def call(w, s, x, y):
    return x * y + 1.0


def pointwise(w, s, x, y):
    return T.tanh(x * y + 0.5) * F.sigmoid(x) + F.relu(y) * 0.1


def norm_softmax(w, s, x):
    return F.softmax(F.layer_norm(x, [s["c"]], w[0], w[1]), -1)


def mlp_train(w, s, x, label):
    x = F.gelu(x @ w[0] + w[1])
    x = F.gelu(x @ w[2] + w[3])
    return F.cross_entropy(x @ w[4] + w[5], label)


def gpt_train(w, s, tokens, label, mask):
    b, t, d, heads = s["b"], s["t"], s["d"], s["heads"]
    x = F.embedding(tokens, w[0]) + w[1]
    for k in range(s["layers"]):
        g1, b1, qkv, proj, g2, b2, up, down = w[3 + 8 * k : 11 + 8 * k]
        y = T.moveaxis((F.layer_norm(x, [d], g1, b1) @ qkv).reshape([b, t, 3, heads, d // heads]), 1, 3)
        scores = y[:, 0] @ T.moveaxis(y[:, 1], 2, 3) * (d // heads) ** -0.5 + mask
        x = x + T.moveaxis(F.softmax(scores, -1) @ y[:, 2], 1, 2).reshape([b, t, d]) @ proj
        x = x + F.gelu(F.layer_norm(x, [d], g2, b2) @ up) @ down
    return F.cross_entropy((x @ w[2]).reshape([b * t, s["v"]]), label)


def lstm_cell(w, x, h, c):
    i, f, g, o = T.chunk(x @ w[0] + h @ w[1] + w[2], 4, 1)
    c = F.sigmoid(f) * c + F.sigmoid(i) * T.tanh(g)
    return F.sigmoid(o) * T.tanh(c), c


def lstm_loop(w, s, xs, steps):
    h = T.zeros_like(xs[0])
    c = T.zeros_like(xs[0])
    for step in range(steps):
        h, c = lstm_cell(w, xs[step], h, c)
    return h


def cg_step(a, x, r, p, rr):
    ap = a @ p
    alpha = rr / (p * ap).sum()
    x = x + alpha * p
    r = r - alpha * ap
    new = (r * r).sum()
    return x, r, r + new / rr * p, new


def cg_solve(w, s, a, b):
    x, r, p, rr = T.zeros_like(b), b.clone(), b.clone(), (b * b).sum()
    while rr > 1e-8:
        x, r, p, rr = cg_step(a, x, r, p, rr)
    return x


def decode_step(w, token, h):
    h = T.tanh(F.embedding(token, w[0]) @ w[1] + h @ w[2])
    return T.argmax(h @ w[3]), h


def decode(w, s, token, limit):
    h = T.zeros_like(w[0][0])
    n = T.zeros_like(limit)
    while n < limit:
        token, h = decode_step(w, token, h)
        n = n + 1
        if token == 0:
            break
    return h


def loop_train(w, s, xs, steps):
    h = lstm_loop(w, s, xs, steps)
    return (h * h).mean()


def matmul(w, s, a, b):
    return a @ b


def normalised(w, x, stride=1, groups=1):
    """A convolution and a batch norm, which take their five weights off the front of `w`."""
    filters, *statistics = [w.pop(0) for _ in range(5)]
    return F.batch_norm(F.conv2d(x, filters, None, stride, filters.shape[2] // 2, 1, groups), *statistics)


def resnet(weights, s, x):
    w = list(weights)
    x = F.max_pool2d(F.relu(normalised(w, x, 2)), 3, 2, 1)
    for _, stride in RESNET:
        y = normalised(w, F.relu(normalised(w, x, stride)))
        x = F.relu(y + (normalised(w, x, stride) if stride > 1 else x))
    return x.mean([2, 3]) @ w[0]


def lcnet(weights, s, x):
    w = list(weights)
    x = F.hardswish(normalised(w, x, (1, 2)))
    for block, (_, _, stride) in enumerate(LCNET):
        x = F.hardswish(normalised(w, x, stride, x.shape[1]))
        if block >= LCNET_GATED:
            squeezed = F.relu(F.conv2d(F.adaptive_avg_pool2d(x, 1), w.pop(0)))
            x = x * F.hardsigmoid(F.conv2d(squeezed, w.pop(0)))
        x = F.hardswish(normalised(w, x))
    return F.hardswish(F.conv2d(F.adaptive_avg_pool2d(x, 1), w[0])).flatten(1) @ w[1]


def cnn_train(w, s, x, label):
    x = F.max_pool2d(F.relu(F.conv2d(x, w[0], w[1], 1, 1)), 2)
    x = F.max_pool2d(F.relu(F.conv2d(x, w[2], w[3], 1, 1)), 2)
    return F.cross_entropy(x.flatten(1) @ w[4], label)
