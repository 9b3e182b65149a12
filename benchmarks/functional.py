"""The problems for JAX, with its structured control flow."""

import jax
import jax.numpy as jnp
from jax import lax, nn
from problems import LCNET, LCNET_GATED, RESNET


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def gelu(x):
    return nn.gelu(x, approximate=False)


def cross_entropy(logits, label):
    return -jnp.take_along_axis(nn.log_softmax(logits), label[:, None], 1).mean()


def call(w, s, x, y):
    return x * y + 1.0


def pointwise(w, s, x, y):
    return jnp.tanh(x * y + 0.5) * nn.sigmoid(x) + nn.relu(y) * 0.1


def norm_softmax(w, s, x):
    return nn.softmax(layer_norm(x, w[0], w[1]))


def mlp_train(w, s, x, label):
    return cross_entropy(gelu(gelu(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5], label)


def gpt_train(w, s, tokens, label, mask):
    b, t, d, heads = s["b"], s["t"], s["d"], s["heads"]
    x = w[0][tokens] + w[1]
    for k in range(s["layers"]):
        g1, b1, qkv, proj, g2, b2, up, down = w[3 + 8 * k : 11 + 8 * k]
        y = jnp.moveaxis((layer_norm(x, g1, b1) @ qkv).reshape(b, t, 3, heads, d // heads), 1, 3)
        scores = y[:, 0] @ jnp.moveaxis(y[:, 1], 2, 3) * (d // heads) ** -0.5 + mask
        x = x + jnp.moveaxis(nn.softmax(scores) @ y[:, 2], 1, 2).reshape(b, t, d) @ proj
        x = x + gelu(layer_norm(x, g2, b2) @ up) @ down
    return cross_entropy((x @ w[2]).reshape(b * t, s["v"]), label)


def lstm_loop(w, s, xs, steps):
    def body(step, state):
        h, c = state
        i, f, g, o = jnp.split(xs[step] @ w[0] + h @ w[1] + w[2], 4, 1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        return nn.sigmoid(o) * jnp.tanh(c), c

    return lax.fori_loop(0, steps, body, (jnp.zeros_like(xs[0]),) * 2)[0]


def cg_solve(w, s, a, b):
    def body(state):
        x, r, p, rr = state
        ap = a @ p
        alpha = rr / (p * ap).sum()
        r = r - alpha * ap
        new = (r * r).sum()
        return x + alpha * p, r, r + new / rr * p, new

    return lax.while_loop(lambda state: state[3] > 1e-8, body, (jnp.zeros_like(b), b, b, (b * b).sum()))[0]


def decode(w, s, token, limit):
    def body(state):
        token, h, n = state
        h = jnp.tanh(w[0][token] @ w[1] + h @ w[2])
        return jnp.argmax(h @ w[3]), h, n + 1

    return lax.while_loop(
        lambda st: (st[2] < limit) & (st[0] != 0), body, (token, jnp.zeros_like(w[0][0]), 0)
    )[1]


def adam_step(loss_of, state, *inputs):
    w, m, v, t = state
    loss, g = jax.value_and_grad(loss_of)(w, *inputs)
    t = t + 1
    m = [0.9 * a + 0.1 * b for a, b in zip(m, g)]
    v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g)]
    w = [p - 1e-4 * a / (1 - 0.9**t) / (jnp.sqrt(b / (1 - 0.999**t)) + 1e-8) for p, a, b in zip(w, m, v)]
    return (w, m, v, t), loss


def loop_train(w, s, xs, steps):
    """JAX cannot differentiate a loop of unknown length, so it is given the length."""
    return (lstm_loop(w, s, xs, s["t"]) ** 2).mean()


def matmul(w, s, a, b):
    return a @ b


def convolve(x, filters, stride=1, groups=1):
    strides, pad = stride if isinstance(stride, tuple) else (stride, stride), filters.shape[2] // 2
    return lax.conv_general_dilated(x, filters, strides, [(pad, pad)] * 2, feature_group_count=groups)


def normalised(w, x, stride=1, groups=1):
    y = convolve(x, w.pop(0), stride, groups)
    mean, variance, gain, bias = (w.pop(0)[:, None, None] for _ in range(4))
    return (y - mean) * (lax.rsqrt(variance + 1e-5) * gain) + bias


def max_pool(x, side, stride, pad):
    pads = [(0, 0), (0, 0), (pad, pad), (pad, pad)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, side, side), (1, 1, stride, stride), pads)


def resnet(weights, s, x):
    w = list(weights)
    x = max_pool(nn.relu(normalised(w, x, 2)), 3, 2, 1)
    for _, stride in RESNET:
        y = normalised(w, nn.relu(normalised(w, x, stride)))
        x = nn.relu(y + (normalised(w, x, stride) if stride > 1 else x))
    return x.mean((2, 3)) @ w[0]


def lcnet(weights, s, x):
    w = list(weights)
    x = nn.hard_swish(normalised(w, x, (1, 2)))
    for block, (_, _, stride) in enumerate(LCNET):
        x = nn.hard_swish(normalised(w, x, stride, x.shape[1]))
        if block >= LCNET_GATED:
            squeezed = nn.relu(convolve(x.mean((2, 3), keepdims=True), w.pop(0)))
            x = x * nn.hard_sigmoid(convolve(squeezed, w.pop(0)))
        x = nn.hard_swish(normalised(w, x))
    return nn.hard_swish(convolve(x.mean((2, 3), keepdims=True), w[0]))[:, :, 0, 0] @ w[1]


def cnn_train(w, s, x, label):
    x = max_pool(nn.relu(convolve(x, w[0]) + w[1][:, None, None]), 2, 2, 0)
    x = max_pool(nn.relu(convolve(x, w[2]) + w[3][:, None, None]), 2, 2, 0)
    return cross_entropy(x.reshape(len(x), -1) @ w[4], label)
