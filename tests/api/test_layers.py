import copy
import pickle

import numpy as np
import pytest

import refrt as p
from refrt import io, nn


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.parts = nn.LayerDict({"train": nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.BatchNorm1D(2))})
        self.tied = self.parts["train"][0]
        self.register_buffer("count", p.zeros([]))
        self.scratch = p.ones([1])

    def forward(self, x):
        return self.parts["train"](x)


def test_members_are_found_once_and_saved_under_every_name():
    model = Model()
    norm = [f"parts.train.2.{name}" for name in ("weight", "bias", "_mean", "_variance")]
    parameters = ["parts.train.0.weight", "parts.train.0.bias", *norm]
    assert [name for name, _ in model.named_parameters()] == parameters
    assert [name for name, _ in model.named_buffers()] == ["count", "scratch"]
    assert list(model.state_dict()) == ["count", *parameters, "tied.weight", "tied.bias"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_computes_the_same_and_shares_nothing(duplicate):
    model, x = Model().eval(), p.ones([1, 2])
    other, expected = duplicate(model), model(x).tolist()
    model.tied.weight.set_value(np.zeros([2, 2], "float32"))
    assert other(x).tolist() == expected != model(x).tolist()
    assert other.tied is other.parts["train"][0]


def test_a_state_dict_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match="`bias` has shape"):
        layer.set_state_dict({"weight": np.zeros([2, 3]), "bias": np.zeros([4])})
    assert layer.weight.tolist() == before


def test_hooks_run_in_order_until_removed():
    layer = nn.Identity()
    handle = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_post_hook(lambda _, inputs, output: output * 10)
    assert layer(1) == 20
    handle.remove()
    assert layer(1) == 10


def test_another_dtype_keeps_the_parameters():
    layer = nn.Linear(1, 1)
    weight = layer.weight
    layer.to(dtype="float64")(p.ones([1], "float64")).backward()
    assert weight is layer.weight and weight.grad.dtype == p.float64


def test_decoding_with_a_cache_matches_decoding_at_once():
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 2).eval()
    target, memory = p.randn([2, 3, 4]), p.randn([2, 5, 4])
    cache, steps = decoder.gen_cache(memory), []
    for t in range(3):
        step, cache = decoder(target[:, t : t + 1], memory, cache=cache)
        steps.append(step)
    whole = decoder(target, memory, p.tril(p.ones([3, 3])) > 0)
    np.testing.assert_allclose(p.concat(steps, 1), whole, atol=1e-5)


def trained(layer, optimizer, steps):
    for _ in range(steps):
        layer(p.ones([2])).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return layer.weight.tolist()


def test_training_resumes_from_a_checkpoint():
    layer = nn.Linear(2, 2)
    first, second = (p.optimizer.Adam(0.1, parameters=layer.parameters()) for _ in range(2))
    trained(layer, first, 2)
    weights, state = copy.deepcopy((layer.state_dict(), first.state_dict()))
    expected = trained(layer, first, 2)
    layer.set_state_dict(weights)
    second.set_state_dict(state)
    assert trained(layer, second, 2) == expected


def test_a_new_learning_rate_needs_no_new_trace(reference_backend):
    layer = nn.Linear(2, 2)
    optimizer = p.optimizer.SGD(0.1, layer.parameters())

    @p.jit.to_static
    def step(x):
        layer(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for rate in (1.0, 0.5, 0.25):
        optimizer.set_lr(rate)
        step(p.ones([2]))
    assert layer.bias.tolist() == [-1.75] * 2 and step.get_traced_count() == 1


def test_a_shuffled_loader_gives_each_sample_once():
    p.seed(0)
    loader = io.DataLoader(io.TensorDataset([p.arange(10), p.arange(10) * 2]), batch_size=4, shuffle=True)
    batches = list(loader)
    order, doubled = (p.concat(field).tolist() for field in zip(*batches))
    assert len(loader) == len(batches) == 3 and order != sorted(order) == list(range(10))
    assert doubled == [2 * n for n in order]


def test_a_stream_is_batched_field_by_field():
    class Stream(io.IterableDataset):
        def __iter__(self):
            return ({"x": np.float32([n]), "name": str(n)} for n in range(5))

    batches = list(io.DataLoader(Stream(), batch_size=2, drop_last=True))
    assert [(b["x"].tolist(), b["name"]) for b in batches] == [
        ([[0], [1]], ["0", "1"]),
        ([[2], [3]], ["2", "3"]),
    ]


def test_paddles_private_dicts_of_members_can_be_read_and_written(reference_backend):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())

        def forward(self, x):
            for name in self.body._sub_layers:
                x = self.body._sub_layers[name](x)
            return [layer(x) for layer in self._sub_layers.values()][0]

    net = Net()
    net.body._sub_layers["0"] = nn.Identity()
    del net.body._sub_layers["1"]
    net.body._sub_layers.pop("2")
    assert p.jit.to_static(net)(-p.ones([1])).item() == -1
