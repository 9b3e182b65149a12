"""Loading data in workers, reparametrised weights, checkpoints, and what a training script asks for."""

import os

import numpy as np
import pytest

import refrt as p
from refrt import nn


class Noisy(p.io.Dataset):
    def __getitem__(self, index):
        if index == 100:
            raise KeyError("no such file")
        return np.int64(index), np.random.rand(), os.getpid()

    def __len__(self):
        return 10


class Shared(p.io.IterableDataset):
    def __iter__(self):
        info = p.io.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


def test_workers_keep_the_order_and_draw_their_own_numbers():
    def read():
        p.seed(0)
        return [
            p.concat(field).tolist() for field in zip(*p.io.DataLoader(Noisy(), batch_size=3, num_workers=2))
        ]

    indices, noise, processes = read()
    assert indices == list(range(10))
    assert len(set(noise)) == 10 and read()[1] == noise
    assert len(set(processes) - {os.getpid()}) == 2


def test_workers_share_a_stream():
    assert [x.tolist() for x in p.io.DataLoader(Shared(), batch_size=2, num_workers=2)] == [
        [0, 2],
        [1, 3],
        [4, 6],
        [5],
    ]
    assert [x.tolist() for x in p.io.DataLoader(Shared(), batch_size=4)] == [[0, 1, 2, 3], [4, 5, 6]]


def test_a_workers_error_reaches_the_reader():
    with pytest.raises(KeyError, match="no such file"):
        list(p.io.DataLoader(Noisy(), batch_sampler=[[0], [100]], num_workers=1))


def test_replicas_get_equal_shares():
    shares = [list(p.io.DistributedBatchSampler(Noisy(), 2, 3, rank)) for rank in range(3)]
    assert shares == [[[0, 1], [6, 7]], [[2, 3], [8, 9]], [[4, 5], [0, 1]]]


@pytest.mark.parametrize("convert", [lambda layer: layer, p.jit.to_static])
def test_weight_norm_keeps_the_function_and_trains_its_parts(convert, reference_backend):
    layer, x = nn.Conv1D(2, 3, 2), p.randn([1, 2, 4])
    before = layer(x)
    after = convert(nn.utils.weight_norm(layer))(x)
    after.sum().backward()
    assert p.allclose(before, after, atol=1e-6)
    assert {name: w.grad.shape for name, w in layer.named_parameters()} == {
        "bias": [3], "weight_g": [3], "weight_v": [3, 2, 2],
    }  # fmt: skip
    assert set(nn.utils.remove_weight_norm(layer).state_dict()) == {"weight", "bias"}
    assert p.allclose(before, layer(x), atol=1e-6)


@pytest.mark.parametrize("convert", [lambda layer: layer, p.jit.to_static])
def test_spectral_norm_converges(convert, reference_backend):
    p.seed(0)
    layer = convert(nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=5))
    for _ in range(10):
        layer(p.ones([1, 4])).sum().backward()
    assert p.linalg.svdvals(layer.weight)[0].item() == pytest.approx(1, abs=1e-4)


def test_an_optimizer_goes_back_to_a_checkpoint_from_before_its_first_step():
    w = p.create_parameter([2], "float32")
    optimizer = p.optimizer.Adam(parameters=[w])
    start = optimizer.state_dict()
    w.sum().backward()
    optimizer.step()
    assert start == {} and len(optimizer.state_dict()) == 4
    optimizer.set_state_dict(start)
    assert optimizer.state_dict() == {}


def test_the_random_state_can_be_put_back():
    state, first = p.get_rng_state(), p.rand([3])
    p.set_rng_state(state)
    assert p.rand([3]).tolist() == first.tolist()


def test_a_script_for_many_gpus_trains_in_one_process(reference_backend):
    inner = nn.Sequential(nn.Linear(2, 2), nn.SyncBatchNorm(2))
    model, scaler = p.DataParallel(inner), p.amp.GradScaler(False)
    optimizer, before = p.optimizer.SGD(0.1, model.parameters()), inner[1].bias.clone()

    @p.jit.to_static
    def step(x):
        with p.amp.auto_cast(False):
            loss = model(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    step(p.randn([4, 2]))
    assert p.allclose(inner[1].bias, before - 0.4)
    assert model.state_dict().keys() == inner.state_dict().keys()
    with pytest.warns(UserWarning, match="no mixed precision"):
        p.amp.auto_cast()


def test_accuracy():
    scores, labels = p.to_tensor([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]]), p.to_tensor([[1], [2]])
    metric = p.metric.Accuracy((1, 2))
    metric.update(metric.compute(scores, labels))
    assert (metric.accumulate(), p.metric.accuracy(scores, labels).item()) == ([0.5, 1.0], 0.5)
