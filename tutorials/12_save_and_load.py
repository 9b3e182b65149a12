# %% [markdown]
"""
# 12. Save, load and fine-tune

You have trained a model, and want to hand it to somebody who does not have your code. Will `pickle` do?
"""

# %%
import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
from course import exercise, fails, show

import refrt as paddle
from refrt.jit import to_static
from refrt.static import InputSpec
from refrt_viz import draw

paddle.jit.set_backend("reference")
paddle.seed(0)


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.head = paddle.nn.Linear(2, 8), paddle.nn.Linear(8, 1)

    def forward(self, x):
        while x.abs().max() > 1:
            x = x / 2
        return self.head(paddle.tanh(self.body(x)))


net = Net()
pickled = pickle.dumps(net)
del Net  # As it is on their machine.
try:
    pickle.loads(pickled)
except AttributeError:
    print("There is no class called Net here. Is its loop in the file?", b"while" in pickled)

# %% [markdown]
"""
A pickle has the weights and the *name* of the class. The behaviour stayed behind, in Python. But by now we
can get the behaviour out as a program, and a program is only data. This is what dy2st was made for.

## Build it: a model file

Number the values, and list the ops with the numbers of their operands. Keep the weights beside them.
"""


# %%
def dumps(lowered):
    body = lowered.traced.body
    values = [*body.arguments, *(node.results[0] for node in body.nodes)]
    number = {value: k for k, value in enumerate(values)}
    return json.dumps(
        {
            "weights": [array.tolist() for array in lowered.arguments[1:]],
            "ops": [[node.name, *(number[value] for value in node.operands)] for node in body.nodes],
            "result": number[body.results[0]],
        }
    )


KNOWN = {"add": np.add, "multiply": np.multiply, "tanh": np.tanh}


def run_file(text, x):
    model = json.loads(text)
    values = [x, *map(np.array, model["weights"])]
    for name, *operands in model["ops"]:
        values.append(KNOWN[name](*(values[k] for k in operands)))
    return values[model["result"]]


w, bias = paddle.to_tensor([0.5, -1.0]), paddle.to_tensor([0.25, 0.0])
neuron, x = to_static(lambda x: paddle.tanh(x * w + bias)), paddle.to_tensor([1.0, 2.0])
text = dumps(neuron.lower(x))
print(text)
print("file:", run_file(text, x.numpy()), " Python:", neuron(x).numpy())

# %% [markdown]
"""
`run_file` uses nothing from refrt, and could be written in C++ for a phone. It also runs no code from the
file, only ops from its own table, which is more than can be said for `pickle`.

## The real thing

[`jit.save`](../refrt/jit/saving.py) writes Paddle's own format, so Paddle can load what refrt saves, and
refrt what Paddle saves. A file has no guards and cannot be traced again. So you say in advance which inputs
it must serve, and `None` leaves a size open.
"""

# %%
temporary = tempfile.TemporaryDirectory()
folder = Path(temporary.name)
paddle.jit.save(net, folder / "net", input_spec=[InputSpec([None, 2], name="x")])
print(sorted(path.name for path in folder.iterdir()))

document = json.loads((folder / "net.json").read_text("utf-8"))
ops = document["program"]["regions"][0]["blocks"][0]["ops"]
print(*(op["#"] for op in ops))

# %% [markdown]
"""
It is our toy with more detail. `p` is a parameter, whose numbers are in the `.pdiparams` file. `1.` is short
for Paddle's dialect of ops, `pd_op`. `data` and `fetch` are the input and the output. And there is the
`while`, which holds a region of its own.

[`jit.load`](../refrt/jit/loading.py) gives back a Layer. It has no source, but it has a program, so
everything in this course works on it.
"""

# %%
loaded = paddle.jit.load(folder / "net")
for rows in ([[0.5, -0.9]], [[30.0, -27.0], [-11.0, 20.0]]):
    batch = paddle.to_tensor(rows)
    print("loaded:", loaded(batch).numpy().ravel(), " original:", net(batch).numpy().ravel())

show(draw(loaded.lower().traced), "loaded")

# %% [markdown]
"""
Giving up Python has a price. What the guards of chapter 5 used to watch is now fixed for good, and an input
that does not fit is an error:
"""

# %%
with fails(ValueError):
    loaded(paddle.ones([4, 3]))

# %% [markdown]
"""
### Fine-tuning

The file has no backward program, and needs none: chapter 6 makes one from any forward program. So a loaded
model trains like any other Layer.
"""

# %%
inputs = paddle.to_tensor(np.float32([[a, b] for a in (-1, 0, 1) for b in (-1, 0, 1)]))
targets = inputs[:, :1] - inputs[:, 1:] / 2


def loss_of(model):
    return ((model(inputs) - targets) ** 2).mean()


loaded.train()
optimizer = paddle.optimizer.SGD(0.02, parameters=loaded.parameters())
for step in range(31):
    loss = loss_of(loaded)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    if step % 10 == 0:
        print(f"step {step:2}: loss {float(loss):.3f}")

# %% [markdown]
"""
`train()` needs some care. `if self.training:` is a Python test, so a trace keeps only one side of it. refrt
traces both modes when it saves, and keeps what Paddle's format has no place for under a key of its own,
which Paddle ignores. [Files](../docs/files.md) has the details.

## In Paddle

| Here | There |
|---|---|
| `jit.save`, `jit.load` | `save` and `load` in `jit/api.py` |
| Writing the two files | `save_inference_model_pir` in `static/pir_io.py` |
| The loaded Layer | `PirTranslatedLayer` in `jit/pir_translated_layer.py` |

## Exercises

**1.** A file comes from outside, so check it before you run it. Return whether a toy file is sound: every
op is in `KNOWN` and has as many operands as its `nin` says, and every number refers to a value that exists
by then.
"""


# %%
def is_sound(text):
    raise NotImplementedError


@exercise(is_sound)
def check(is_sound):
    def file(ops, result):
        return json.dumps({"weights": [[1.0]], "ops": ops, "result": result})

    assert is_sound(text) and is_sound(file([["add", 0, 1], ["tanh", 2]], 3))
    assert not is_sound(file([["system", 0]], 2)), "That op is unknown."
    assert not is_sound(file([["add", 0, 2]], 2)), "That op uses its own result."
    assert not is_sound(file([["add", 0, -1]], 2)), "Python would count -1 from the end."
    assert not is_sound(file([["tanh", 0, 1]], 2)), "NumPy would write the result over the weight."
    assert not is_sound(file([["tanh", 0]], 3)), "There is no value 3."


# %% [markdown]
"""
**2.** List the names of all the ops in a real file, those inside loops and branches too. An op may have
`"regions"`, just as the program does.
"""


# %%
def op_names(owner):
    raise NotImplementedError


@exercise(op_names)
def check(op_names):
    names = op_names(document["program"])
    assert names.count("1.while") == 1 and names.count("p") == 4
    assert names.count("1.abs") == 2, "The loop's test comes before the loop, and again in its body."


# %% [markdown]
"""
**3.** Fine-tune only the head. Freeze the other parameters of the loaded model, so that its backward program
does no work for them, and train for a few steps. `named_parameters()` has the names that they were saved
under.
"""


# %%
def tune_head(model):
    raise NotImplementedError


@exercise(tune_head)
def check(tune_head):
    model = paddle.jit.load(folder / "net")
    before, loss = [p.numpy().copy() for p in model.parameters()], float(loss_of(model))
    tune_head(model)
    assert float(loss_of(model)) < loss / 2, "Train for longer."
    for (name, p), old in zip(model.named_parameters(), before):
        is_head = p.shape[-1] == 1
        assert np.array_equal(p.numpy(), old) != is_head, f"Look at {name}."
        assert p.stop_gradient != is_head, f"Look at the stop_gradient of {name}."
