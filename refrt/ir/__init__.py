"""The intermediate representation: typed SSA values, and regions that are networkx DAGs."""

from refrt.ir.builder import Builder
from refrt.ir.graph import Node, Op, Program, Region, Role, Value
from refrt.ir.location import Location, user_location
from refrt.ir.types import BOOL, FLOAT32, FLOAT64, INT64, ListType, Shape, TensorType, Type, join
from refrt.ir.verifier import InvalidProgram, verify

__all__ = [
    "BOOL", "FLOAT32", "FLOAT64", "INT64", "Builder", "InvalidProgram", "ListType", "Location", "Node", "Op",
    "Program", "Region", "Role", "Shape", "TensorType", "Type", "Value", "join", "user_location", "verify",
]  # fmt: skip
