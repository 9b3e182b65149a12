"""Which items of a list have a gradient.

While a list is only appended to and joined, one flag serves all its items. Picking, replacing or
popping an item makes them differ, and the flag becomes a vector with one bool per item.
"""

from __future__ import annotations

from refrt.ir import BOOL, INT64, Builder, ListType, Node, Region, Value
from refrt.ops import lists
from refrt.ops.indexing import Put, Take
from refrt.ops.layout import Concat, take_slice
from refrt.ops.pointwise import Cast
from refrt.ops.term import Term
from refrt.passes.cotangents import Cotangent, flag, is_per_item


def singles_out_items(region: Region) -> bool:
    return any(isinstance(node.op, lists.ListGet | lists.ListSet | lists.ListPop) for node in region.walk())


def operand_flag(builder: Builder, node: Node, index: int, dy: Cotangent) -> Value | None:
    """The flag for the gradient of one operand of a primitive. Mostly it is just that of `dy`."""
    operands = [Term(builder, operand) for operand in node.operands]

    def per_item() -> Term:
        return Term(builder, flag(builder, dy, per_item=True))

    def overall() -> Term:
        present = Term(builder, flag(builder, dy))
        return Cast(INT64)(present).sum((0,)) > 0 if is_per_item(dy) else present

    match node.op:
        case lists.ListGet():
            nothing = operands[0].constant(False, BOOL).expand([lists.LIST_LENGTH(operands[0])])
            return Put(0)(nothing, operands[1], overall()).item
        case lists.ListSet() if index == 0:
            return Put(0)(per_item(), operands[1], operands[0].constant(False, BOOL)).item
        case lists.ListSet():
            return Take(0)(per_item(), operands[1]).item
        case lists.ListPop():
            return Concat(0)(per_item(), operands[0].constant(False, BOOL).reshape([1])).item
        case lists.ListAppend() if is_per_item(dy):
            flags = per_item()
            last = flags.size(0) - 1
            return (take_slice(flags, 0, 0, last) if index == 0 else Take(0)(flags, last)).item
    is_tensor = not isinstance(node.operands[index].type, ListType)
    return overall().item if is_tensor and is_per_item(dy) else dy.present
