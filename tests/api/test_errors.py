"""Bad input gets a message that names the cause."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import refrt as p
import refrt.nn.functional as F
from refrt import nn
from versus_paddle.signatures import OWNERS, exported, find

x, image, ids = p.ones([2, 3]), p.ones([1, 2, 4, 4]), p.to_tensor([0, 1])

# fmt: off
MISTAKES = [
    (lambda: p.matmul([1], x), TypeError, r"matmul\(\): `x` must be a Tensor, not list"),
    (lambda: p.concat([x, 1]), TypeError, "a list of Tensors, not a list holding int"),
    (lambda: p.zeros([2.5]), TypeError, "`shape` must be an int or a list of ints"),
    (lambda: p.zeros([-1]), ValueError, "cannot be negative, got -1"),
    (lambda: p.zeros([1], "complex64"), TypeError, "no dtype 'complex64'"),
    (lambda: p.to_tensor("abc"), TypeError, "made from numbers"),
    (lambda: x.sum(2), ValueError, "axis 2 is out of range"),
    (lambda: x.sum([0, -2]), ValueError, "appears twice"),
    (lambda: x.sum(axes=0), TypeError, "axes"),
    (lambda: x.reshape([4, -1]), ValueError, r"turns \[2, 3\] into \[4, -1\]"),
    (lambda: x.reshape([4]), ValueError, r"cannot turn f32\[2,3\] into f32\[4\]"),
    (lambda: x @ x, ValueError, "sizes 3 and 2 must be equal"),
    (lambda: x + p.ones([4]), ValueError, "cannot broadcast"),
    (lambda: x[2], IndexError, "index 2 is out of range"),
    (lambda: x[0, 0, 0], IndexError, "too many indices"),
    (lambda: x[0.5], IndexError, "not float"),
    (lambda: x[[0, 1], [0, 3]], IndexError, "out of bounds"),
    (lambda: x[p.ones([3]) > 0], ValueError, "the mask has the wrong shape"),
    (lambda: x.split(2, 1), ValueError, "cannot split axis 1"),
    (lambda: x.topk(4), ValueError, "k is larger"),
    (lambda: p.einsum("ij,jk", x), ValueError, "has 2 operands"),
    (lambda: x.clone().set_value(np.ones([3], "float32")), ValueError, "wrong shape"),
    (lambda: F.embedding(p.to_tensor([-1]), x), IndexError, "out of bounds"),
    (lambda: F.cross_entropy(x, ids + 2), IndexError, "out of bounds"),
    (lambda: F.cross_entropy(x, ids - 1), IndexError, "out of bounds"),
    (lambda: F.cross_entropy(x, ids[:1]), ValueError, "the label"),
    (lambda: F.mse_loss(x, x, "average"), ValueError, "reduction must be one of"),
    (lambda: F.dropout(x, 1.5), ValueError, "from 0 to 1, got 1.5"),
    (lambda: nn.Conv2D(3, 1, 1)(image), ValueError, "sizes 2 and 3 must be equal"),
    (lambda: nn.Conv2D(2, 1, 1, stride=0)(image), ValueError, "stride must be"),
    (lambda: nn.BatchNorm2D(3)(image), ValueError, "one entry per channel"),
    (lambda: nn.LayerNorm(4)(x), ValueError, r"\[3\], where \[4\] is needed"),
    (lambda: nn.MaxPool2D(), TypeError, r"MaxPool2D\(\): missing .* 'kernel_size'"),
    (lambda: nn.Sequential([nn.ReLU()]), TypeError, "holds Layers, not list"),
    (lambda: p.optimizer.SGD(0.1), TypeError, "list of `parameters`"),
    (lambda: p.optimizer.SGD(parameters=nn.Linear(1, 1).named_parameters()), TypeError, "not tuple"),
    (lambda: p.to_tensor([[1], [2, 3]]), ValueError, "equally long"),
    (lambda: p.to_tensor(1.0).split(1), ValueError, "a 0-d tensor has no axis 0"),
    (lambda: p.slice(x, [0, 1], [0], [1]), ValueError, r"lengths \[2, 1, 1\]"),
    (lambda: p.linalg.qr(ids[None]), TypeError, r"floating-point matrices .* not i64\[1,2\]"),
    (lambda: F.layer_norm(x, 3, epsilon="tiny"), TypeError, "`epsilon` must be a number, not str"),
    (lambda: F.conv2d_transpose(image, p.ones([2, 1, 1, 1]), groups=3), ValueError, "cannot form 3 groups"),
    (lambda: F.conv2d_transpose(image, p.ones([2, 1, 1, 1]), groups=0), ValueError, "positive number of"),
    (lambda: nn.Conv2D(0, 1, 1), ValueError, "in_channels must be positive"),
    (lambda: nn.Conv2D(2, 1, 1, dilation=1.5), ValueError, "dilation must be one int or 2"),
    (lambda: nn.BatchNorm2D(2)(image.numpy()), TypeError, "must be a Tensor, not ndarray"),
    (lambda: nn.LSTM(3, 3, num_layers=0), ValueError, "num_layers must be positive"),
    (lambda: nn.LSTMCell(3, 3)(x, [x]), ValueError, "a pair of tensors"),
    (lambda: p.optimizer.SGD(0.1, [x], "0.1"), TypeError, "`weight_decay` must be a number, not str"),
    (lambda: p.optimizer.Adam(beta1=[0.9], parameters=[x]), TypeError, "`beta1` must be a number"),
    (lambda: x.to("tpu"), ValueError, 'must be "cpu", "gpu"'),
    (lambda: p.save("weights.pdparams", x), TypeError, "`path` must be a path or an open binary file"),
    (lambda: p.save(x, Path(__file__).parent), IsADirectoryError, "it is a folder"),
    (lambda: p.save(x, Path(__file__, "weights")), NotADirectoryError, "test_errors.py is a file"),
    (lambda: nn.ReLU().set_state_dict("weights.pdparams"), TypeError, "a state dict is a dict"),
    (lambda: x.item(), ValueError, r"one element .* not f32\[2,3\]"),
    (lambda: p.Tensor(3), TypeError, "`to_tensor` takes anything else"),
    (lambda: p.no_grad(False), TypeError, "a function to decorate, not bool"),
    (lambda: p.from_dlpack([1]), TypeError, "with `__dlpack__`, not list"),
    (lambda: p.set_printoptions(linewidth="80"), TypeError, "`linewidth` must be an int"),
    (lambda: p.jit.to_static(nn.ReLU), TypeError, r"not its class; pass ReLU\("),
    (lambda: p.jit.to_static(p.tanh, [[None, 3]])(x), TypeError, "describe it with an InputSpec"),
    (lambda: p.jit.not_to_static(len), TypeError, "needs a Python function"),
    (lambda: p.jit.ignore_module(["numpy"]), TypeError, "must be a module, not str"),
    (lambda: p.static.InputSpec.from_tensor(x.numpy()), TypeError, "must be a Tensor, not ndarray"),
    (lambda: p.DataParallel(nn.ReLU), TypeError, "must be a Layer, not the class ReLU"),
    (lambda: nn.Linear(2.5, 1), TypeError, "a size or position must be an int, not 2.5"),
    (lambda: nn.Linear(2, 2, nn.initializer.Assign([1, 2])), ValueError, r"shape \[2\], but the parameter"),
    (lambda: nn.GroupNorm(2, 3), ValueError, "3 channels cannot form 2 groups"),
    (lambda: nn.TransformerEncoder(512, 6), TypeError, "a Transformer layer to repeat, not int"),
    (lambda: nn.Linear(1, 1).to(dtype="int32"), TypeError, "floating-point one, not int32"),
    (lambda: nn.ReLU().register_forward_pre_hook(None), TypeError, "a hook must be a function"),
    (lambda: p.optimizer.SGD(0.1, [{"parameters": [x]}]), TypeError, "with the key `params`"),
    (lambda: p.optimizer.SGD(0.1, [x]).set_state_dict("a.pdopt"), TypeError, "must be a dict"),
    (lambda: p.io.TensorDataset(x), TypeError, "a list of tensors, not Tensor"),
    (lambda: list(p.io.DataLoader([x, ids], batch_size=2)), ValueError, "pad them in a collate_fn"),
    (lambda: p.metric.Accuracy(5), TypeError, "`topk` must be a list of ints"),
    (lambda: p.linalg.eig, AttributeError, "`refrt.linalg.eig` does not exist. refrt has only a part of"),
]
# fmt: on


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistake(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_every_function_names_an_argument_that_should_be_a_tensor():
    checked = 0
    for path in exported(["", "nn.functional"]):
        function = find(p, path)
        needed = [a for a in inspect.signature(function).parameters.values() if a.default is a.empty]
        needed = [a for a in needed if a.kind is a.POSITIONAL_OR_KEYWORD]
        if needed and needed[0].annotation == "Tensor" and inspect.isfunction(function):
            others = [
                "sum"
                if a.name == "reduce"
                else 1
                if a.annotation != "Tensor"
                else ids
                if a.name in ("index", "vec")
                else x
                for a in needed[1:]
            ]
            with pytest.raises(TypeError, match=f"`{needed[0].name}` must be a Tensor, not str"):
                function("text", *others)
            checked += 1
    assert checked > 250


def test_a_batch_norm_that_fails_keeps_its_statistics():
    layer = nn.BatchNorm2D(3)
    with pytest.raises(ValueError):
        layer(p.ones([2, 1, 4, 4]))
    assert layer._mean.tolist() == [0, 0, 0]


def test_the_page_that_a_missing_name_points_to_lists_every_name():
    page = set((Path(__file__).parents[2] / "docs" / "api.md").read_text().split())
    owners = [owner for owner in OWNERS if owner != "optimizer.Optimizer"]
    owners += ["autograd", "jit", "static", "static.nn"]
    assert {path.rpartition(".")[2] for path in exported(owners)} <= page
