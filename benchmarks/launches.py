"""What one step of each problem would launch on an H100. It needs no GPU, and runs and times nothing.

python benchmarks/launches.py [PROBLEM ...] [--source]
"""

import argparse

import entrant
import problems

import refrt as paddle
from refrt.passes import optimise
from refrt.passes.stacks import can_stack, use_stacks
from refrt.runtime.capture.planner import make_plan
from refrt.runtime.gpu.commands import Fork, IfNode, WhileNode, kernels_of
from refrt.runtime.gpu.lowering import Lowering
from refrt_kernels.cuda.kernel import Hardware


def lowered_step(name):
    """The run hook is handed the step's program, and stands in for running it."""
    programs = []

    def hook(run_impl, inputs, parameters, attrs):
        programs.append(attrs[0]["forward_program"])
        return [paddle.zeros(list(x.type.shape), x.type.dtype) for x in programs[-1].body.results]

    data = problems.make(name, "gpu", "")
    step, *_ = entrant.paddle_like("refrt-static", name.partition("@")[0], *data, gpu=False)
    with paddle.jit.replace_run_impl_guard(hook):
        step(), step()  # An optimizer's first step also makes its moments.
    program = optimise(programs[-1])["fused"]
    body = (use_stacks(program, capacity=64) if can_stack(program) else program).body
    return Lowering(make_plan(body, [argument.type.shape for argument in body.arguments]), Hardware())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(problems.RACE))
    parser.add_argument("--source", action="store_true", help="also print each distinct kernel")
    options = parser.parse_args()
    print("| Problem | Kernels | Distinct | In a conditional node | Branches | Waits for the status word |")
    print("|---|---|---|---|---|---|")
    for name in options.problems:
        lowering = lowered_step(name)
        kernels = list(kernels_of(lowering.commands))
        texts = dict.fromkeys(kernel.text for kernel in kernels)
        inside = list(kernels_of([c for c in lowering.commands if isinstance(c, IfNode | WhileNode)]))
        branches = max((c.branches for c in lowering.commands if isinstance(c, Fork)), default=1)
        waits = "yes" if lowering.plan.faults else "no"
        print(f"| {name} | {len(kernels)} | {len(texts)} | {len(inside)} | {branches} | {waits} |")
        if options.source:
            print(*texts, sep="\n\n")


if __name__ == "__main__":
    main()
