"""A few steps of each optimizer and schedule."""

import re

import numpy as np

from versus_paddle.sides import arrays, difference, noise, run_on

OPTIMIZERS = [
    "SGD(0.1, ps, p.regularizer.L1Decay(0.1))",
    "SGD(0.1, [{'params': ps[:1], 'learning_rate': 0.5, 'weight_decay': 0.3}, {'params': ps[1:]}])",
    "Momentum(0.1, 0.8, ps, True, 0.1, p.nn.ClipGradByNorm(0.5))",
    "Adam(0.1, 0.8, 0.9, 1e-3, ps, 0.1, p.nn.ClipGradByGlobalNorm(0.5), amsgrad=True)",
    "AdamW(0.1, parameters=ps, weight_decay=0.5, grad_clip=p.nn.ClipGradByValue(0.3))",
    "Lamb(0.1, 0.1, parameters=ps, exclude_from_weight_decay_fn=lambda x: x.ndim == 1)",
    "Adamax(0.1, 0.8, 0.9, 1e-3, ps)",
    "Adadelta(0.5, 1e-3, 0.9, ps)",
    "Adagrad(0.1, parameters=ps, initial_accumulator_value=0.5)",
    "RMSProp(0.01, 0.9, momentum=0.5, centered=True, parameters=ps)",
]
SCHEDULES = [
    "ExponentialDecay(0.1, 0.9)",
    "NaturalExpDecay(0.1, 0.2)",
    "InverseTimeDecay(0.1, 0.5)",
    "StepDecay(0.1, 3)",
    "MultiStepDecay(0.1, [2, 5])",
    "PiecewiseDecay([2, 4], [0.1, 0.05, 0.01])",
    "PolynomialDecay(0.1, 3, 0.01, 2)",
    "PolynomialDecay(0.1, 3, cycle=True)",
    "CosineAnnealingDecay(0.1, 3, 0.01)",
    "CosineAnnealingWarmRestarts(0.1, 2, 2, 0.01)",
    "LinearLR(0.1, 5)",
    "OneCycleLR(0.1, 10, three_phase=True)",
    "OneCycleLR(0.1, 10, anneal_strategy='linear')",
    "CyclicLR(0.01, 0.1, 2, 1, 'triangular2')",
    "NoamDecay(16, 3)",
    "LambdaDecay(0.1, lambda epoch: 0.9**epoch)",
    "LinearWarmup(lr.StepDecay(0.1, 2), 3, 0.0, 0.1)",
    "ReduceOnPlateau(0.1, patience=1, threshold=0.3, cooldown=1)",
]
CASES = OPTIMIZERS + [f"SGD(schedule := lr.{schedule}, ps)" for schedule in SCHEDULES]


def train(paddle, case, convert=lambda step: step):
    model = paddle.nn.Linear(3, 2, paddle.ParamAttr(learning_rate=0.5))
    model.weight.set_value(np.float32(noise([3, 2])))
    scope = vars(paddle.optimizer) | {"p": paddle, "ps": model.parameters(), "schedule": None}
    optimizer, schedule = eval(case, scope), scope["schedule"]
    needs_metric = "Plateau" in case

    def step(x):
        loss = ((model(x) - 1) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if schedule is not None:
            schedule.step(*[loss] * needs_metric)
        return loss

    step = convert(step)
    losses = [step(paddle.to_tensor(noise([4, 3], number), "float32")) for number in range(8)]
    return arrays(paddle, [losses, model.parameters(), paddle.to_tensor(optimizer.get_lr(), "float64")])


def results(paddle, cases):
    return {case: train(paddle, case) for case in cases}


def compare(pattern=""):
    cases = [case for case in CASES if re.search(pattern, case)]
    got, expected = (run_on(framework, results, cases) for framework in ("refrt", "paddle"))
    return {case: difference(got[case], expected[case]) for case in cases}
