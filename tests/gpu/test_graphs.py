"""Plans as graphs: conditional nodes, parallel branches, persistent kernels, faults and memory."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refrt as paddle
from gpu_cases import MATMUL, TANH, cases, check, kernels, lowered, power_iteration, repeat, run, traced
from random_programs import random_program
from refrt.ir import FLOAT32
from refrt.ops import indexing
from refrt.runtime import CUDAGraphState, Executable, Interpreter
from refrt.runtime.gpu import GpuArray, download, lowering, memory, upload
from refrt.runtime.gpu.branches import Job, fork
from refrt.runtime.gpu.commands import Fork, IfNode, WhileNode
from refrt_kernels.cuda.control import REPORT
from refrt_kernels.cuda.kernel import Hardware

H100 = Hardware()
NODES, PERSISTENT = {"lowering.STEPS_PER_LAUNCH": 0}, {"lowering.STEPS_PER_LAUNCH": 10**6}
WAYS = {
    "conditional nodes": NODES,
    "shared temporaries": NODES | {"lowering.ROOMY_BYTES": 0},
    "one block": PERSISTENT | {"persistent.STEPS_PER_MEETING": 10**6},
    "all stages spread": PERSISTENT | {"persistent.STEPS_PER_MEETING": 0},
    "some stages spread": PERSISTENT
    | {"persistent.STEPS_PER_MEETING": 4, "persistent.MEETINGS_PER_SPREAD": 0},
    "persistent inside nodes": PERSISTENT | {"lowering.MOST_STAGES": 6, "lowering.ROOMY_BYTES": 0},
}


@pytest.fixture(params=WAYS)
def every_way(request, gpu, monkeypatch):
    for name, value in WAYS[request.param].items():
        monkeypatch.setattr(f"refrt.runtime.gpu.{name}", value)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed, every_way):
    check(*random_program(seed, length=6), looseness=5)


@pytest.mark.parametrize("seed", range(3))
def test_callbacks_run_once_and_in_order_between_graphs(seed, gpu):
    log = []
    program, arguments = random_program(seed, log, length=6)
    Interpreter()(program.body, arguments)
    expected, executable = log[:], Executable(program, "numba", "gpu")
    for state in CUDAGraphState:
        log.clear()
        executable.run(arguments, state)
        assert [tag for tag, _ in log] == [tag for tag, _ in expected] != []
        np.testing.assert_allclose([x for _, x in log], [x for _, x in expected], atol=1e-4)


def running_total(table, count):
    """It reads past the table's end if `count` is too large, and then the loop must stop."""
    return repeat(count, lambda i, total: [total + indexing.Take(0)(table, i)], table.sum((0,)))


def test_one_graph_serves_any_trip_count_and_survives_a_fault(every_way):
    program, (table, _) = traced(running_total, (3, 2), 0)
    executable = Executable(program, "numba", "gpu")
    earlier = {count: executable.run([table, np.array(count)])[0] for count in (2, 0, 3)}
    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        executable.run([table, np.array(10**15)])
    assert 'File "model.py", line 3' in caught.value.__notes__[0]
    earlier[1] = executable.run([table, np.array(1)])[0]
    for count, result in earlier.items():
        np.testing.assert_allclose(download(result), table.sum(0) + table[:count].sum(0), rtol=1e-5)
    assert len(executable.graphs) == 1


def test_of_two_independent_faults_the_first_is_reported(gpu):
    program, arguments = traced(lambda x, i, j: [TANH(indexing.Take(0)(x, k)) for k in (i, j)], (3,), 7, 9)
    executable = Executable(program, "numba", "gpu")
    for _ in range(8):
        with pytest.raises(IndexError, match="index 7"):
            executable.run(arguments)


def test_a_loop_takes_one_block_or_several_or_a_while_node():
    small, medium, large = (traced(power_iteration, (n, n), (n, 1), 3)[0] for n in (64, 512, 4096))
    (one,) = kernels(small, H100)
    assert one.blocks == 1 and "shared(x" in one.text
    _, several = kernels(medium, H100)
    assert several.blocks > 1 and several.blocks_meet
    assert several.text.split("def all_stages")[1].count("meet(") == 2  # One of them is before the loop.
    assert sum(isinstance(command, WhileNode) for command in lowered(large, H100).commands) == 1


def test_a_small_branch_needs_no_new_kernel_for_a_new_size():
    def flip(x):
        return x if x.sum() > 0 else -x.tanh()

    programs = (paddle.jit.to_static(flip).lower(paddle.ones([n])).traced for n in (20, 28))
    (first,), (second,) = (kernels(program, H100) for program in programs)
    assert first.text == second.text and first.arguments != second.arguments


@pytest.mark.parametrize("name", ["small loop", "recurrence"])
def test_loops_over_products(name, every_way):
    check(*cases(8)[name])


def test_the_report_waits_for_the_check_of_an_index_and_not_for_its_use():
    program, _ = traced(lambda x, i: TANH(indexing.Take(0)(MATMUL(MATMUL(x, x), x), i)), (8, 8), [1, 2])
    (only,) = lowered(program, H100).commands
    (report,) = [placed for placed in only.kernels if placed.kernel is REPORT]
    before = [placed for placed in only.kernels if placed.branch == report.branch]
    assert len(before) == 2 and not any(placed.after for placed in before)


def test_a_branch_becomes_an_if_node(monkeypatch):
    monkeypatch.setattr(lowering, "STEPS_PER_LAUNCH", 0)
    programs = (random_program(seed)[0] for seed in range(5))
    assert any(isinstance(command, IfNode) for p in programs for command in lowered(p, H100).commands)


def test_launch_counts():
    counts = {name: len(kernels(program, H100)) for name, (program, _) in cases(128).items()}
    assert (counts["wide map"], counts["wide rows"], counts["epilogue"], counts["split depth"]) == (
        1,
        1,
        1,
        2,
    )
    assert counts["two products"] == 3


def test_independent_chains_get_a_branch_each():
    program, _ = traced(lambda *xs: [MATMUL(MATMUL(x, x), x) for x in xs], *[(8, 8)] * 3)
    (only,) = lowered(program, H100).commands
    assert isinstance(only, Fork) and only.branches == 3
    assert not any(placed.after for placed in only.kernels)


def test_a_writer_waits_for_readers_on_other_branches():
    jobs = [Job("a", {"x"}, {"y"}), Job("b", {"x"}, {"z"}), Job("c", set(), {"x"})]
    assert fork(jobs) == [Fork(2, [("a", 0, []), ("b", 1, []), ("c", 0, ["b"])])]


def test_arguments_of_another_shape_are_refused(gpu):
    program, (x,) = traced(lambda x: TANH(x), (2, 2))
    executable = Executable(program, "numba", "gpu")
    executable.run([x])
    with pytest.raises(ValueError, match=r"takes \(f32\[2,2\]\), but was given \(f32\[2\]\)"):
        executable.run([x[0]])


def test_threads_share_one_graph(gpu):
    program, (x,) = traced(lambda x: TANH(MATMUL(MATMUL(MATMUL(x, x), x), x)), (2, 2))
    executable = Executable(program, "numba", "gpu")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: run(executable, [x / k])[0], range(1, 13)))
    expected = [np.tanh(np.linalg.matrix_power(x / k, 4)) for k in range(1, 13)]
    np.testing.assert_allclose(results, expected, atol=1e-6)


def test_a_failed_capture_leaves_the_stream_usable(every_way, gpu, monkeypatch):
    program, arguments = traced(running_total, (3, 2), 2)
    executable, record = Executable(program, "numba", "gpu"), gpu.record

    def record_badly(commands, arguments):
        """The last kernel has no arguments, so on a card this fails inside the loop's open capture."""
        record(commands, dict(list(arguments.items())[:-1]))
        raise KeyError

    with monkeypatch.context() as patch:
        patch.setattr(gpu, "record", record_badly)
        patch.setattr("refrt.runtime.gpu.backend.MOST_DIRECT_LAUNCHES", 0)
        with pytest.raises(KeyError):
            executable.run(arguments)
    np.testing.assert_allclose(run(executable, arguments), Interpreter()(program.body, arguments), rtol=1e-5)


def test_the_pool_serves_many_shapes_from_few_blocks(gpu):
    memory.release_spare_blocks()
    addresses = {GpuArray(memory.Kind(FLOAT32, (size,))).address for size in range(1000, 2000)}
    assert len(addresses) <= 9
    assert 0 < memory.spare_bytes() <= 9 * 8192
    memory.release_spare_blocks()
    assert memory.spare_bytes() == 0


def test_a_full_card_empties_the_pool_before_giving_up(gpu, monkeypatch):
    GpuArray(memory.Kind(FLOAT32, (10,)))

    def refuse(nbytes):
        raise MemoryError

    monkeypatch.setattr(gpu, "allocate", refuse)
    with pytest.raises(MemoryError, match="the GPU has no room for another 1,073,741,824 bytes"):
        GpuArray(memory.Kind(FLOAT32, (2**28,)))
    assert memory.spare_bytes() == 0


def test_copies_own_their_memory(gpu):
    host = np.arange(6.0).reshape(2, 3).T
    array = upload(host)
    for duplicate in (copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))):
        assert duplicate.address != array.address
        np.testing.assert_array_equal(download(duplicate), host)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_why_it_has_no_gpu(gpu):
    array = upload(np.ones(2))
    if (child := os.fork()) == 0:
        try:
            download(array)
        except RuntimeError as error:
            os._exit(0 if "forked after its parent had used CUDA" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert download(array).tolist() == [1, 1]


@pytest.mark.parametrize(
    "variables, words",
    [({"NUMBA_ENABLE_CUDASIM": "1"}, "Simulator"), ({"NUMBA_DISABLE_CUDA": "1"}, "the GPU cannot be used: ")],
)
def test_the_environment_chooses_the_device(variables, words, gpu):
    script = "from refrt.runtime.gpu.device import current_device; print(current_device())"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"} | variables
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert words in (done.stdout + done.stderr).splitlines()[-1]
