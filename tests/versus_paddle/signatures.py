"""The parameters of everything that refrt exports, beside Paddle's."""

import functools
import inspect
import re

import refrt
from versus_paddle.sides import run_on

OWNERS = [
    "", "linalg", "nn", "nn.functional", "nn.initializer", "nn.utils", "optimizer", "optimizer.lr", "io",
    "regularizer", "amp", "metric", "nn.Layer", "optimizer.Optimizer",
]  # fmt: skip
UNIVERSAL = {"self", "name", "out", "device", "requires_grad", "pin_memory"}


def find(root, path):
    return functools.reduce(getattr, filter(None, path.split(".")), root)


def exported(owners=OWNERS):
    """The paths of refrt's public functions and classes."""
    return [
        f"{owner}.{name}".lstrip(".")
        for owner in owners
        for name in getattr(find(refrt, owner), "__all__", dir(find(refrt, owner)))
        if name[0] != "_" and getattr(getattr(find(refrt, owner), name), "__module__", "").startswith("refrt")
    ]


def parameters(paddle, paths):
    """For each path: the names that may be given by position, and each name's default."""
    found = {}
    for path in paths:
        try:
            listed = [
                p
                for p in inspect.signature(find(paddle, path)).parameters.values()
                if p.name not in UNIVERSAL
            ]
        except (AttributeError, ValueError, TypeError):
            continue
        named = [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if named or not listed:
            defaults = {p.name: list(p.default) if type(p.default) is tuple else p.default for p in named}
            found[path] = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD], defaults
    return found


def compare(pattern=""):
    paths = [path for path in exported() if re.search(pattern, path)]
    ours, theirs = parameters(refrt, paths), run_on("paddle", parameters, paths)
    return {
        path: "; ".join(differences(*ours[path], *theirs[path]))
        for path in paths
        if path in ours and path in theirs
    }


def differences(order, defaults, their_order, their_defaults):
    """Only what a call written for Paddle could notice."""
    if any(a != b for a, b in zip(order, their_order)):
        yield "another order"
    if lacking := [name for name in their_defaults if name not in defaults]:
        yield "no " + ", ".join(f"`{name}`" for name in lacking)
    for name, default in their_defaults.items():
        if default is not inspect.Parameter.empty and defaults.get(name, default) != default:
            yield f"`{name}={defaults[name]!r}`"
