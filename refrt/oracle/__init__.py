"""The oracle: it tells a backend's author which op is wrong, on which line, with a tiny reproducer."""

from refrt.oracle.adapters.command import Command
from refrt.oracle.adapters.files import FileBackend
from refrt.oracle.adapters.own import Numba, Reference
from refrt.oracle.backend import Backend, Stepwise, Unsupported, find_backend
from refrt.oracle.case import Case
from refrt.oracle.checking import check
from refrt.oracle.conformance import CASES, conformance_case, conformance_tests
from refrt.oracle.fuzzing import Campaign, fuzz
from refrt.oracle.generation import generate
from refrt.oracle.report import Finding, Report
from refrt.oracle.reproducer import export_suite, read_case, write_reproducer
from refrt.oracle.shadowing import ShadowWarning, shadow
from refrt.oracle.shadowing_paddle import shadow_paddle

__all__ = [
    "CASES", "Backend", "Campaign", "Case", "Command", "FileBackend", "Finding", "Numba", "Reference",
    "Report", "ShadowWarning", "Stepwise", "Unsupported", "check", "conformance_case", "conformance_tests",
    "export_suite", "find_backend", "fuzz", "generate", "read_case", "shadow", "shadow_paddle",
    "write_reproducer",
]  # fmt: skip
