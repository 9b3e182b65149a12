"""What Paddle's format loses, kept under the key "refrt", which Paddle ignores.

That is the programs as refrt traced them (with PyLayer backwards, checks and the real train mode),
the structure of arguments and results, and the keys of `state_dict()`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refrt.core import Tensor, assign, state
from refrt.core.grad_mode import GradMode
from refrt.core.random import KEY
from refrt.formats.document import Document
from refrt.formats.errors import expect
from refrt.formats.extras import structure
from refrt.formats.extras.programs import Json, decode_region, encode_region
from refrt.formats.extras.specialise import Specialiser
from refrt.formats.extras.structure import Structure
from refrt.ir import Region, TensorType, Type

KEY_NAME = "refrt"
VERSION = 1


@dataclass
class Variant:
    """A method in one mode. Its body takes the inputs, then the parameters."""

    body: Region
    parameters: list[str | None]
    """By name. None is the random key."""
    writes: list[tuple[int, int]]
    """The positions of an argument, and of the result that is its new value."""
    result: Structure

    def replay(self, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """Record it in the running trace."""
        trace = state.trace
        assert trace is not None
        tensors = [*inputs, *(KEY if name is None else parameters[name] for name in self.parameters)]
        operands = [trace.value(tensor) for tensor in tensors]
        results = [Tensor(value) for value in Specialiser(trace.at_user()).region(self.body, operands)]
        for argument, result in self.writes:
            target = tensors[argument]
            with GradMode(
                state.grad_enabled and argument < len(inputs) and not results[result].stop_gradient
            ):
                assign(target, results[result])
        return results

    def encoded(self) -> Json:
        body = encode_region(self.body)
        return {"body": body, "parameters": self.parameters, "writes": self.writes, "result": self.result}

    @classmethod
    def decoded(cls, raw: Json, document: Document) -> Variant:
        body = decode_region(raw["body"], str(document.path))
        writes = [(argument, result) for argument, result in raw["writes"]]
        variant = cls(body, list(raw["parameters"]), writes, raw["result"])
        types: list[Type | None] = [type for _, type in document.inputs]
        types += (KEY.type if name is None else document.parameters[name].type for name in variant.parameters)
        if types != [argument.type for argument in body.arguments]:
            raise ValueError("its arguments are not the program's inputs and parameters")
        for argument, result in writes:
            if body.arguments[argument].type.dtype != body.results[result].type.dtype:
                raise ValueError("it changes the dtype of a tensor in place")
        if not all(type(result.type) is TensorType for result in body.results):
            raise ValueError("it returns a list of run-time length")
        list(structure.leaves(variant.result))
        structure.build(variant.result, body.results)
        return variant


@dataclass
class Extras:
    eval: Variant
    train: Variant | str
    """Or why there is no program for train mode."""
    arguments: list[tuple[str, Structure]]
    members: list[tuple[str, str, str]]
    """For each tensor of the Layer: its key, its name, and `parameter`, `buffer` or `constant`."""

    def encoded(self) -> Json:
        eval, train = self.eval.encoded(), self.train if isinstance(self.train, str) else self.train.encoded()
        return {
            "version": VERSION, "eval": eval, "train": None if train == eval else train,
            "arguments": self.arguments, "members": self.members,
        }  # fmt: skip

    @classmethod
    def decoded(cls, raw: Json, document: Document) -> Extras:
        eval = train = Variant.decoded(raw["eval"], document)
        if raw["train"] is not None:
            train = raw["train"] if isinstance(raw["train"], str) else Variant.decoded(raw["train"], document)  # type: ignore[assignment]
        arguments = [(expect(name, str, "a name"), held) for name, held in raw["arguments"]]
        found = {held for _, item in arguments for kind, held in structure.leaves(item) if kind == "tensor"}
        if found != set(range(len(document.inputs))):
            raise ValueError("its arguments do not hold the program's inputs")
        members = [tuple(expect(part, str, "a name") for part in member) for member in raw["members"]]
        if {name for _, name, _ in members} != document.parameters.keys():
            raise ValueError("its members are not the program's parameters")
        return cls(eval, train, arguments, members)  # type: ignore[arg-type]
