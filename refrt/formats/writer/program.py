"""A whole program: its inputs and outputs, and the nodes that own regions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from refrt.formats.writer.composites import COMPOSITES
from refrt.formats.writer.emitter import Emitter, Json
from refrt.formats.writer.workarounds import for_paddle
from refrt.ir import INT64, ListType, Node, Program, Region, TensorType, Value
from refrt.ops import Primitive
from refrt.ops.control import Composite, If, PyLayer, While
from refrt.ops.lists import ListAppend, ListPop, ListSet
from refrt.ops.marks import Mark
from refrt.ops.term import Term


def paddle_program(
    program: Program,
    names: Sequence[str | None],
    arrays: Mapping[str, np.ndarray],
    frozen: Collection[str],
    written: Sequence[str] = (),
) -> Json:
    """`names` has the name of each `parameter` argument, or None for the random key.

    Every array becomes a parameter, used or not. The last results are new values for those in `written`.
    """
    body, out = for_paddle(program).body, _Writer()
    with out.region() as region:
        parameters = {
            name: out.parameter(name, TensorType(array.dtype, array.shape), name in frozen)
            for name, array in reversed(list(arrays.items()))
        }
        remaining, input_names = (
            iter(names),
            iter(unique_names([x.name or "x" for x in program.arguments("input")], arrays)),
        )
        arguments: list[Term] = []
        for value, role in zip(body.arguments, program.argument_roles):
            if role != "parameter":
                arguments.append(out.data(next(input_names, f"{role}_{len(arguments)}"), value))
            else:
                arguments.append(
                    out.full(0, INT64, ()) if (name := next(remaining)) is None else parameters[name]
                )
        results = out.inline(body, arguments)
        results = list(map(out.copy, results)) if written else out.fresh(results, arguments)
        count = len(results) - len(written)
        for name, new in zip(written, results[count:]):
            out.op("assign_out_", new.type, new, parameters[name])
        for position, result in enumerate(results[:count]):
            out.op("fetch", result.type, result, name=f"fetch_name_{position}", col=position)
    _sweep(region, set())
    return {"regions": [region]}


def unique_names(wishes: Sequence[str], reserved: Collection[str] = ()) -> list[str]:
    taken, repeats = dict.fromkeys(reserved), Counter[str]()
    for wish in wishes:
        name = wish
        while name in taken:
            repeats[wish] += 1
            name = f"{wish}_{repeats[wish]}"
        taken[name] = None
    return list(taken)[len(reserved) :]


class _Writer(Emitter):
    def data(self, name: str, value: Value) -> Term:
        result, shape = (
            self.term(value.type, value.stop_gradient),
            [-1 if n is None else n for n in value.type.shape],
        )
        self.append("data", [result], [], {"name": name, "shape": shape, "dtype": value.type.dtype})
        return result

    def inline(
        self, region: Region, operands: Sequence[Term], borrowed: Collection[Value] = ()
    ) -> list[Term]:
        """The lists among `borrowed` arguments are needed again later, and must not be changed."""
        terms = dict(zip(region.arguments, operands, strict=True))
        uses = Counter([*(x for node in region.nodes for x in node.operands), *region.results, *borrowed])
        for node in region.nodes:
            given, needed = [terms[operand] for operand in node.operands], []
            for operand in node.operands:
                uses[operand] -= 1
            for operand in node.operands:
                is_shared = uses[operand] > 0 or node.operands.count(operand) > 1
                needed.append(isinstance(operand.type, ListType) and is_shared)
            self.layer = node.location.layer
            self.grad_enabled = not all(result.stop_gradient for result in node.results)
            terms.update(zip(node.results, self.node(node, given, needed), strict=True))
        self.grad_enabled = True
        return [terms[result] for result in region.results]

    def node(self, node: Node, operands: list[Term], needed: list[bool]) -> list[Term]:
        op = node.op
        if isinstance(op, If):
            arms: list[Any] = [(arm, [], operands[1:], needed[1:]) for arm in node.regions]
            return self.structured(node, "if", operands[:1], arms)
        if isinstance(op, While):
            (body,), end = node.regions, 1 + len(node.results)
            starts = list(map(self.copy, operands[1:end]))  # Paddle's loop takes over their memory.
            carried = [self.argument(value.type, value.stop_gradient) for value in body.arguments[: end - 1]]
            kept = [False] * len(carried) + [True] * len(operands[end:])
            return self.structured(
                node, "while", [self.copy(operands[0]), *starts], [(body, carried, operands[end:], kept)]
            )
        if isinstance(op, PyLayer) and len(node.regions) > 1:
            return self.structured(
                node, "pylayer", operands, [(node.regions[0], [], operands, needed)], backward_function_id=-1
            )
        if isinstance(op, Composite) and (result := self.by_name(node, op, operands)):
            return [result]
        if not isinstance(op, Primitive):
            return self.inline(node.regions[0], operands, _chosen(node.regions[0].arguments, needed))
        if isinstance(op, ListAppend | ListPop | ListSet | Mark) and needed[0]:
            operands[0] = self.copy(operands[0])
        return [Term(self, self.apply(op, *(x.item for x in operands)))]

    def structured(
        self, node: Node, name: str, operands: list[Term], arms: list[Any], **attributes: Any
    ) -> list[Term]:
        results = [self.term(result.type, result.stop_gradient) for result in node.results]
        regions = self.append(name, results, operands, attributes).setdefault("regions", [])
        for arm, own, outside, needed in arms:
            with self.region(own) as region:
                yielded = self.inline(arm, [*own, *outside], _chosen(arm.arguments, needed))
                self.append("yield", [], self.fresh(yielded, [*own, *outside]), {})
            regions.append(region)
        return results

    def fresh(self, results: list[Term], arguments: Sequence[Term]) -> list[Term]:
        """Paddle hands on a block's results by sharing their memory, so each must be a value of its own."""
        seen, copies = {x.item for x in arguments}, []
        for result in results:
            copies.append(self.copy(result) if result.item in seen else result)
            seen.add(result.item)
        return copies

    def by_name(self, node: Node, op: Composite, operands: list[Term]) -> Term | None:
        """Only if it takes tensors where Paddle's op does, all of one float type, and captures nothing."""
        result = node.results[0].type if len(node.results) == 1 else None
        if (
            op.function not in COMPOSITES
            or result is None
            or len(operands) != len(op.inputs)
            or not result.is_float
        ):
            return None
        tensors = dict(zip(op.inputs, operands))
        numbers = [x for name, x in tensors.items() if (op.function, name) != ("embedding", "x")]
        if not tensors.keys() <= _TENSOR_PARAMETERS or any(x.type.dtype != result.dtype for x in numbers):
            return None
        if result.dtype == np.float64 and any(_needs_float64(x) for _, x in op.settings):
            return None
        return COMPOSITES[op.function](self, result, **dict(op.settings), **tensors)


_TENSOR_PARAMETERS = {"x", "weight", "bias", "running_mean", "running_var"}
_KEPT = ("p", "1.data", "1.fetch", "2.yield", "1.assign_out_")


def _needs_float64(setting: Any) -> bool:
    """Most of Paddle's ops hold their settings in float32, which would cost a float64 result its digits."""
    with np.errstate(over="ignore"):
        return isinstance(setting, float) and float(np.float32(setting)) != setting


def _chosen(values: list[Value], flags: list[bool]) -> list[Value]:
    return [value for value, flag in zip(values, flags) if flag]


def _sweep(region: Json, used: set[int]) -> None:
    """Rules ask for sizes and constants freely. Drop those that nobody used in the end."""
    (block,), kept = region["blocks"], []
    for op in reversed(block["ops"]):
        if op["#"] in _KEPT or any(result["%"] in used for result in op["O"]):
            kept.append(op)
            used.update(operand["%"] for operand in op.get("I", ()))
            for inner in op.get("regions", ()):
                _sweep(inner, used)
    block["ops"] = kept[::-1]
