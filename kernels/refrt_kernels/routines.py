"""Serial algorithms, each for one row or one matrix. Every target compiles these same functions.

Arrays are flat and dense. A routine returns whether it succeeded.
"""

from __future__ import annotations

import math
from typing import Any

Array = Any


def argsort(row: int, x: Array, order: Array, spare: Array, n: int, descending: int) -> bool:
    """A stable merge sort, bottom up. NaN is the largest."""
    base = row * n
    for i in range(n):
        order[base + i] = i
    width = 1
    while width < n:
        for start in range(base, base + n, 2 * width):
            middle, end = min(start + width, base + n), min(start + 2 * width, base + n)
            left, right = start, middle
            for place in range(start, end):
                take_right = left == middle
                if left < middle and right < end:
                    p, q = x[base + order[right]], x[base + order[left]]
                    if descending:
                        p, q = q, p
                    take_right = p < q or (p == p and q != q)
                spare[place] = order[right if take_right else left]
                left, right = (left, right + 1) if take_right else (left + 1, right)
        for place in range(base, base + n):
            order[place] = spare[place]
        width *= 2
    return True


def first_sorted(row: int, x: Array, order: Array, n: int, descending: int, count: int) -> bool:
    """The first `count` positions of `argsort`, by insertion. Most elements lose to the last at once."""
    base, first = row * n, row * count
    for i in range(n):
        place = min(i, count)
        while place > 0:
            p, q = x[base + i], x[base + order[first + place - 1]]
            if descending:
                p, q = q, p
            if not (p < q or (p == p and q != q)):
                break
            if place < count:
                order[first + place] = order[first + place - 1]
            place -= 1
        if place < count:
            order[first + place] = i
    return True


def searchsorted(item: int, edges: Array, values: Array, out: Array, n: int, count: int, right: int) -> bool:
    """A binary search for one value. Each row has `n` edges and `count` values."""
    base, value, low, high = item // count * n, values[item], 0, n
    while low < high:
        middle = (low + high) // 2
        edge = edges[base + middle]
        if right:
            goes_after = not (value < edge or (value == value and edge != edge))
        else:
            goes_after = edge < value or (edge == edge and value != value)
        low, high = (middle + 1, high) if goes_after else (low, middle)
    out[item] = low
    return True


def eliminate(item: int, a: Array, b: Array, determinant: Array, n: int, m: int, must_solve: int) -> bool:
    """Gaussian elimination with partial pivoting, in place. `b`, with `m` columns, becomes the solution."""
    at, bt = item * n * n, item * n * m
    determinant[item] = 1
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(a[at + i * n + k]) > abs(a[at + best * n + k]):
                best = i
        pivot = a[at + best * n + k]
        if pivot == 0:
            determinant[item] = 0
            return not must_solve
        determinant[item] *= pivot if best == k else -pivot
        for j in range(k, n):
            a[at + k * n + j], a[at + best * n + j] = a[at + best * n + j], a[at + k * n + j]
        for j in range(m):
            b[bt + k * m + j], b[bt + best * m + j] = b[bt + best * m + j], b[bt + k * m + j]
        for i in range(k + 1, n):
            factor = a[at + i * n + k] / pivot
            for j in range(k + 1, n):
                a[at + i * n + j] -= factor * a[at + k * n + j]
            for j in range(m):
                b[bt + i * m + j] -= factor * b[bt + k * m + j]
    for k in range(n - 1, -1, -1):
        for i in range(k + 1, n):
            for j in range(m):
                b[bt + k * m + j] -= a[at + k * n + i] * b[bt + i * m + j]
        for j in range(m):
            b[bt + k * m + j] /= a[at + k * n + k]
    return True


def cholesky(item: int, a: Array, lower: Array, n: int) -> bool:
    at = item * n * n
    for i in range(n):
        for j in range(i + 1):
            rest = a[at + i * n + j]
            for k in range(j):
                rest -= lower[at + i * n + k] * lower[at + j * n + k]
            if i == j and rest <= 0:
                return False
            lower[at + i * n + j] = math.sqrt(rest) if i == j else rest / lower[at + j * n + j]
        for j in range(i + 1, n):
            lower[at + i * n + j] = 0
    return True
