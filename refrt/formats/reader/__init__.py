"""Reading Paddle's programs: a table from each op to a refrt function, run under the tracer."""

from __future__ import annotations

from refrt.formats.document import OUTPUTS, Block, Document
from refrt.formats.errors import blamed_on
from refrt.formats.reader import arrays, gradients, recurrent  # noqa: F401  (They, and what they import, fill the table.)
from refrt.formats.reader.aliases import Aliases
from refrt.formats.reader.replay import INTERFACE, STRUCTURAL, replay
from refrt.formats.reader.table import RULES, rule_for

__all__ = ["RULES", "check_ops", "replay"]


def check_ops(document: Document) -> None:
    """Raise unless every op is known and has the operands, attributes and blocks that it needs."""
    with blamed_on(document.path):
        names = {operation.name for operation in document.body.walk()}
        if unknown := sorted(name for name in names - {*STRUCTURAL, *INTERFACE} if not rule_for(name)):
            raise ValueError(f"it uses ops that refrt does not have: {', '.join(unknown)}")
        _check_block(document.body, is_top=True)
        Aliases(document.body)


def _check_block(block: Block, is_top: bool) -> None:
    ends = [position for position, operation in enumerate(block.operations) if operation.name == "cf.yield"]
    if ends != ([] if is_top else [len(block.operations) - 1]):
        raise ValueError("the block of a branch or loop, and no other, must end in cf.yield")
    for operation in block.operations:
        if len(operation.blocks) != STRUCTURAL.get(operation.name, 0):
            raise ValueError(f"{operation} has {len(operation.blocks)} regions")
        if operation.name in INTERFACE and not is_top:
            raise ValueError(f"{operation} is inside a branch or a loop")
        if operation.name in OUTPUTS and (len(operation.operands) != 1 or not operation.operands[0]):
            raise ValueError(f"{operation} needs one operand")
        if rule := rule_for(operation.name):
            rule.check(operation)
        for inner in operation.blocks:
            _check_block(inner, is_top=False)
