"""The oracle: it tells a backend's author which op is wrong, on which line, with a tiny reproducer."""

from refrt.oracle.backend import Backend, Stepwise, Unsupported, find_backend
from refrt.oracle.case import Case
from refrt.oracle.checking import check
from refrt.oracle.conformance import CASES, conformance_case, conformance_tests
from refrt.oracle.fuzzing import Campaign, fuzz
from refrt.oracle.generation import generate
from refrt.oracle.report import Finding, Report

__all__ = [
    "CASES", "Backend", "Campaign", "Case", "Finding", "Report", "Stepwise", "Unsupported", "check",
    "conformance_case", "conformance_tests", "find_backend", "fuzz", "generate",
]  # fmt: skip
