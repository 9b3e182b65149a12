"""Lists, dicts, tuples and records that hold tensors across control flow."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np

import refrt as paddle
from casekit import case, f32, i64
from refrt import nn


def vec(*values):
    return np.array(values, dtype=np.float32)


POS, NEG, MIXED = vec(0.7, 1.9, 0.4), vec(-1.2, -0.3, -2.1), vec(1.3, -0.6, 0.2)


def append_then_stack(x, n):
    history = [x]
    for _ in range(n):
        x = paddle.sin(x) * 1.5
        history.append(x)
    return paddle.stack(history)


case(append_then_stack, (POS, i64(3)), (POS, i64(0)), (NEG, i64(1)))


def empty_list_then_concat(x, n):
    parts = []
    for i in range(n):
        parts.append(x * (i + 1))
    return paddle.concat(parts, axis=1)


case(empty_list_then_concat, (f32(2, 2), i64(3)), (f32(2, 2), i64(1)))


def conditional_append_and_len(x):
    kept = []
    for row in x:
        if row.sum() > 0:
            kept.append(row)
    if len(kept) == 0:
        return paddle.zeros([2])
    return paddle.stack(kept).sum(0) / len(kept)


case(conditional_append_and_len, (f32(4, 2, seed=1),), (f32(3, 2, mean=-4),), (f32(2, 2),))


def list_as_stack_machine(x, program):
    stack = [x]
    for op in program:
        if op == 0:
            stack.append(stack[-1] + 1)
        else:
            stack.append(stack.pop() * stack.pop())
    return stack[-1]


case(list_as_stack_machine, (POS, i64([0, 0, 1, 1])), (POS, i64([0, 0])), (NEG, i64([0, 1, 0])))


def reads_earlier_entries(x, n):
    terms = [paddle.ones_like(x), x]
    for k in range(2, n):
        terms.append(2 * x * terms[k - 1] - terms[k - 2])
    return paddle.stack(terms, axis=1)


case(reads_earlier_entries, (POS * 0.5, i64(5)), (POS * 0.5, i64(2)), (MIXED, i64(3)))


def tensor_indexes_python_list(x, which):
    options = [x * 2, paddle.exp(x), x * x]
    options[which] = options[which] + 10
    return options[0] + options[-1], options[which]


case(tensor_indexes_python_list, (POS, i64(0)), (POS, i64(1)), (POS, i64(-1)))


def fixed_list_updated_in_loop(x, n):
    states = [x, x * 0.5]
    for _ in range(n):
        for level in range(len(states)):
            states[level] = paddle.tanh(states[level] + states[level - 1])
    return states


case(fixed_list_updated_in_loop, (MIXED, i64(2)), (MIXED, i64(0)), (POS, i64(1)))


def list_alias_sees_append(x, n):
    log = [x]
    same = log
    for _ in range(n):
        same.append(log[-1] * 0.5)
    return paddle.concat(log)


case(list_alias_sees_append, (POS, i64(2)), (POS, i64(0)))


def ragged_entries(x, n):
    prefixes = [x[:1]]
    for i in range(n):
        prefixes.append(x[: i + 2] * 2)
    return paddle.concat(prefixes)


case(ragged_entries, (f32(4), i64(3)), (f32(4), i64(0)), (f32(4), i64(1)))


def dict_updated_in_branch(x):
    stats = {"bonus": paddle.zeros([3]), "value": x}
    if x.sum() > 0:
        stats["bonus"] = x * x
    else:
        stats["value"] = -x
        stats.update(bonus=paddle.ones([3]))
    return stats


case(dict_updated_in_branch, (POS,), (NEG,), modes="eager static")


def nested_dict_carried_by_loop(x, n):
    state = {"moments": {"first": paddle.zeros_like(x), "second": paddle.ones_like(x)}, "x": x}
    for _ in range(n):
        moments = state["moments"]
        moments["first"] = 0.5 * moments["first"] + state["x"]
        moments["second"] = 0.5 * moments["second"] + state["x"] ** 2
        state["x"] = state["x"] - 0.1 * moments["first"] / paddle.sqrt(moments["second"])
    return state["x"], state["moments"]["second"]


case(nested_dict_carried_by_loop, (MIXED, i64(3)), (MIXED, i64(0)))


def dict_methods_and_order(x):
    table = OrderedDict(z=x, a=x * 2, m=x * x)
    table.setdefault("b", x + 1)
    dropped = table.pop("a")
    total = table.get("missing", dropped)
    for position, (key, value) in enumerate(table.items()):
        if value.sum() > 0 and key != "m":
            total = total * 0.5 + value * position
    return total


case(dict_methods_and_order, (POS,), (NEG,), (MIXED - 0.5,))


Particle = namedtuple("Particle", "position velocity")


def namedtuple_carried(x, n):
    p = Particle(x, paddle.ones_like(x))
    for _ in range(n):
        p = p._replace(velocity=p.velocity - 0.3 * p.position)
        p = Particle(p.position + 0.3 * p.velocity, p.velocity)
    return p


case(namedtuple_carried, (MIXED, i64(3)), (MIXED, i64(0)))


@dataclass
class Running:
    total: paddle.Tensor
    count: int = 0


def dataclass_fields_mutated(x):
    running = Running(paddle.zeros([2]))
    for row in x:
        if row[0] > 0:
            running.total = running.total + row
            running.count += 1
    return running.total / (running.count + 1)


case(dataclass_fields_mutated, (f32(4, 2, seed=1),), (f32(2, 2, mean=-4),), (f32(3, 2),))


def comprehensions_with_tensor_ternary(x):
    scaled = [x * k if x.sum() * k > 4 else x - k for k in (1, 2, 3) if k != 2]
    named = {f"p{k}": value**2 for k, value in enumerate(scaled)}
    return paddle.stack([a + b for a in scaled for b in named.values()])


case(comprehensions_with_tensor_ternary, (POS,), (NEG,), (POS * 2,))


def comprehension_over_tensor_range(x, n):
    return paddle.stack([paddle.sin(x * (k + 1)) for k in range(n)]).mean(0)


case(comprehension_over_tensor_range, (POS, i64(3)), (POS, i64(1)))


def nested_inputs_and_outputs(batch, weights):
    first, (second, scale) = weights
    hidden = batch["x"] * first
    if batch["meta"]["gate"].sum() > 0:
        hidden = hidden + second * scale
    return {"z": [hidden, (hidden.sum(), None)], "a": batch["meta"]["tag"]}


case(
    nested_inputs_and_outputs,
    ({"x": POS, "meta": {"gate": POS, "tag": "one"}}, [MIXED, (NEG, 2.0)]),
    ({"x": POS, "meta": {"gate": NEG, "tag": "one"}}, [MIXED, (NEG, 2.0)]),
    ({"x": NEG, "meta": {"gate": POS, "tag": "two"}}, [MIXED, (POS, 0.5)]),
    modes="eager static",
)


def blend(first, *rest, weight=1.0, **extras):
    for other in (*rest, *extras.values()):
        if other.sum() > first.sum():
            first = first + weight * other
    return first


def star_args_and_kwargs(*tensors):
    head, *tail = tensors
    return blend(head, *tail, **{"weight": 0.5, "square": head * head})


case(star_args_and_kwargs, (MIXED, POS, NEG), (POS,), (NEG, MIXED), modes="eager static")


class LayerContainers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.heads = nn.LayerDict(
            {"wide": nn.Linear(3, 2), "deep": nn.Sequential(nn.Linear(3, 2), nn.Tanh())}
        )
        self.gains = nn.ParameterList([self.create_parameter([2]) for _ in range(2)])

    def forward(self, x):
        outputs = []
        for (name, head), gain in zip(self.heads.items(), self.gains):
            y = head(x)
            if name == "deep" and x.mean() > 0:
                y = y * gain
            outputs.append(y + gain)
        return outputs


case(LayerContainers, (f32(2, 3, mean=1),), (f32(3, 3, mean=-2),), train=True)


def dict_key_on_one_branch_only(x):
    found = {"base": x}
    if x.sum() > 0:
        found["extra"] = x * 5
    return sum(found.values())


case(dict_key_on_one_branch_only, (POS,), (NEG,), may_refuse=True)
