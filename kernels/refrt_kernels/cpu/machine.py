"""The compiled loop that replays a program, and the loop of the threads that help it.

A whole program, branches and loops included, runs without coming back to Python.
"""

from __future__ import annotations

from typing import Any

from numba.extending import register_jitable

from refrt_kernels.cpu import layout as at
from refrt_kernels.cpu.addresses import (
    atomic_load,
    atomic_store,
    byte_at,
    call_address,
    compare_and_swap,
    relax,
    words,
)
from refrt_kernels.cpu.intrinsics import smaller

# Where CPython and NumPy keep things, in words. An object's own fields follow a common head.
_HEAD = object.__basicsize__ // 8
TYPE, LENGTH, ITEMS = _HEAD - 1, _HEAD, tuple.__basicsize__ // 8
DATA, RANK, SIZES, DTYPE, FLAGS = (_HEAD + field for field in (0, 1, 2, 5, 6))
DENSE_AND_ALIGNED = 0x101

CYCLES_BETWEEN_SIGNALS = 50_000_000
"""A loop comes back to Python this often, so that Ctrl-C can stop it."""
SPINS_BEFORE_YIELD, SPINS_BEFORE_SLEEP = 1 << 10, 1 << 15
"""Waking a thread takes far longer than a small kernel, so an idle one watches its mailbox for a while."""


def replay(arrays: int, resume: int) -> int:
    """`arrays` is the address of a tuple that has a NumPy array for every slot. The last is the program."""
    items, count = words(arrays + 8 * ITEMS), words(arrays)[LENGTH]
    program = words(items[count - 1])[DATA]
    header = words(program)
    if count != header[at.SLOTS] or not is_ready(header, items):
        return at.UNREADY
    table = words(items[0])[DATA] + header[at.TABLE_START]
    addresses = words(table)
    for slot in range(count):
        addresses[slot] = words(items[slot])[DATA]
    addresses[-1] = 0

    counter, cycles = resume or header[at.CODE], 0
    while True:
        word = words(program + 8 * counter)
        counter += at.INSTRUCTION
        if word[0] == at.RUN:
            if word[5] > 1:
                share(header[at.POOL], word[1], word[2], table, word[3], word[4], word[5])
            else:
                call_address(word[1], word[2], table, 0, word[3])
            if addresses[-1]:
                return at.FAILED
            cycles += word[6]
        elif word[0] == at.JUMP_UNLESS:
            if not byte_at(addresses[word[2]] + word[3]):
                counter = word[1]
        elif word[0] == at.JUMP:
            counter, cycles = word[1], cycles + 20
            if cycles > CYCLES_BETWEEN_SIGNALS:
                return counter
        else:
            return at.FINISHED


@register_jitable(_nrt=False)
def is_ready(header: Any, items: Any) -> bool:
    """Are the helpers running, the arena large enough, and the arguments what the kernels expect?"""
    has_helpers = words(header[at.POOL])[at.STARTED] >= header[at.NEEDS_HELPERS]
    if not has_helpers or words(words(items[0])[SIZES])[0] < header[at.TABLE_START] + 8 * header[at.SLOTS]:
        return False
    expected = at.HEADER
    for slot in range(header[at.FIRST_ARGUMENT], header[at.FIRST_ARGUMENT] + header[at.ARGUMENTS]):
        array, rank = words(items[slot]), header[expected + 1]
        if array[TYPE] != header[at.ARRAY_TYPE] or array[DTYPE] != header[expected]:
            return False
        if array[RANK] & 0xFF != rank or array[FLAGS] & DENSE_AND_ALIGNED != DENSE_AND_ALIGNED:
            return False
        for axis in range(rank):
            if words(array[SIZES])[axis] != header[expected + 2 + axis]:
                return False
        expected += 2 + rank
    return True


@register_jitable(error_model="numpy", _nrt=False)
def share(pool: int, function: int, arguments: int, table: int, jobs: int, grain: int, threads: int) -> None:
    """Post a range of jobs to each helper, do the first range, and then any that nobody has taken.

    So a helper that is asleep, or has no processor, or did not survive a fork, delays nothing.
    """
    if not compare_and_swap(pool + 8 * at.OWNED, 0, 1):  # Another Python thread has the helpers.
        call_address(function, arguments, table, 0, jobs)
        return
    grains = (jobs + grain - 1) // grain
    for helper in range(1, threads):
        address = pool + helper * at.MAILBOX_BYTES
        box = words(address)
        box[at.FUNCTION], box[at.WORDS], box[at.TABLE] = function, arguments, table
        box[at.BEGIN] = grains * helper // threads * grain
        box[at.END] = smaller(jobs, grains * (helper + 1) // threads * grain)
        atomic_store(address, at.POSTED)
        if atomic_load(address + 8 * at.ASLEEP) and compare_and_swap(address + 8 * at.ASLEEP, 1, 0):
            call_address(words(pool)[at.RELEASE], box[at.LOCK], 0, 0, 0)
    call_address(function, arguments, table, 0, grains // threads * grain)
    for helper in range(1, threads):
        address, spins = pool + helper * at.MAILBOX_BYTES, 0
        while atomic_load(address) != at.IDLE and not take(address):
            spins = wait(pool, spins)
    atomic_store(pool + 8 * at.OWNED, 0)


@register_jitable(_nrt=False)
def take(address: int) -> bool:
    """Do the work in a mailbox, if there is any and no other thread is quicker."""
    if atomic_load(address) != at.POSTED or not compare_and_swap(address, at.POSTED, at.TAKEN):
        return False
    box = words(address)
    call_address(box[at.FUNCTION], box[at.WORDS], box[at.TABLE], box[at.BEGIN], box[at.END])
    atomic_store(address, at.IDLE)
    return True


@register_jitable(_nrt=False)
def wait(pool: int, spins: int) -> int:
    relax()
    if spins & (SPINS_BEFORE_YIELD - 1) == SPINS_BEFORE_YIELD - 1:
        call_address(words(pool)[at.YIELD], 0, 0, 0, 0)
    return spins + 1


def serve(pool: int, address: int) -> int:
    """A helper's whole life."""
    spins = 0
    while spins >= 0:
        spins = 0 if take(address) else wait(pool, spins)
        if spins > SPINS_BEFORE_SLEEP:
            # Work that is posted just now is not lost: whoever posted it does it.
            atomic_store(address + 8 * at.ASLEEP, 1)
            call_address(words(pool)[at.ACQUIRE], words(address)[at.LOCK], 1, 0, 0)
            spins = 0
    return 0
