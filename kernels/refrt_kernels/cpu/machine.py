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
    call_python,
    clock,
    compare_and_swap,
    relax,
    words,
)

# Where CPython and NumPy keep things, in words. An object's own fields follow a common head.
_HEAD = object.__basicsize__ // 8
TYPE, LENGTH, ITEMS = _HEAD - 1, _HEAD, tuple.__basicsize__ // 8
DATA, RANK, SIZES, STRIDES, DTYPE, FLAGS = (_HEAD + field for field in (0, 1, 2, 3, 5, 6))
ALIGNED = 0x100

CYCLES_BETWEEN_SIGNALS = 50_000_000
"""A loop comes back to Python this often, so that Ctrl-C can stop it."""
SMALL_PHASE, TRIPS, PHASES_BETWEEN_TRIALS = 16_000, 8, 32
"""A phase of fewer cycles than the first is shared only if it lasts for several round trips to a helper."""
PATIENCE = 64
"""How many spins a helper is given to answer. Looking whether it has begun would slow it down."""
SPINS_BEFORE_YIELD, SPINS_BEFORE_SLEEP = 1 << 10, 1 << 15
"""Waking a thread takes far longer than a small kernel, so an idle one watches its mailbox for a while."""


def enter(module: int, given: int) -> int:
    """Python calls this as a builtin, with a tuple: an array for every slot, and then where to resume."""
    items, count = words(given + 8 * ITEMS), words(given)[LENGTH] - 1
    resume = call_python("PyLong_AsLong", items[count])
    thread = call_python("PyEval_SaveThread", 0)  # This releases the GIL.
    outcome = replay(items, count, resume)
    call_python("PyEval_RestoreThread", thread)
    return call_python("PyLong_FromLong", outcome)


@register_jitable(_nrt=False)
def replay(items: Any, count: int, resume: int) -> int:
    """The last of the arrays is the program."""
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
            share = program + 8 * (header[at.DATA] + word[1])
            run_phase(header[at.POOL], share, 8 * word[2], word[3], table, word[4])
            if addresses[-1]:
                return at.FAILED
            cycles += word[4]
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
        if array[RANK] & 0xFF != rank or not array[FLAGS] & ALIGNED:
            return False
        for axis in range(rank):
            size, stride = header[expected + 2 + axis], header[expected + 2 + rank + axis]
            if words(array[SIZES])[axis] != size or (stride != 0 and words(array[STRIDES])[axis] != stride):
                return False
        expected += 2 + 2 * rank
    return True


@register_jitable(_nrt=False)
def run_share(share: int, table: int) -> None:
    while words(share)[at.FUNCTION]:
        call = words(share)
        arguments = share - 8 * call[at.BACK_TO_ARGUMENTS]
        call_address(call[at.FUNCTION], arguments, table, call[at.BEGIN], call[at.END])
        share += 8 * at.CALL


@register_jitable(_nrt=False)
def run_phase(pool: int, first_share: int, share_bytes: int, threads: int, table: int, cycles: int) -> None:
    if threads > 1 and compare_and_swap(pool + 8 * at.OWNED, 0, 1):  # Another Python thread may have them.
        is_shared = cycles >= SMALL_PHASE or cycles > TRIPS * round_trip(pool)
        if is_shared:
            share_out(pool, first_share, share_bytes, threads, table)
        atomic_store(pool + 8 * at.OWNED, 0)
        if is_shared:
            return
    for thread in range(threads):
        run_share(first_share + thread * share_bytes, table)


@register_jitable(_nrt=False)
def round_trip(pool: int) -> int:
    """The cycles that an empty phase takes. That changes tenfold as threads move from core to core."""
    notes = words(pool)
    if notes[at.SMALL_PHASES] & (PHASES_BETWEEN_TRIALS - 1) == 0:
        start = clock()
        share_out(pool, pool + 8 * at.EMPTY_SHARE, 0, 2, 0)
        notes[at.ROUND_TRIP] = clock() - start
    notes[at.SMALL_PHASES] += 1
    return notes[at.ROUND_TRIP]


@register_jitable(_nrt=False)
def share_out(pool: int, first_share: int, share_bytes: int, threads: int, table: int) -> None:
    """Post a share to each helper, do the first share, and then any that nobody has taken.

    So a helper that is asleep, or has no processor, or did not survive a fork, delays next to nothing.
    """
    for helper in range(1, threads):
        address = pool + helper * at.MAILBOX_BYTES
        box = words(address)
        box[at.SHARE], box[at.TABLE] = first_share + helper * share_bytes, table
        atomic_store(address + 8 * at.POSTED, box[at.POSTED] + 1)
        if atomic_load(address + 8 * at.ASLEEP) and compare_and_swap(address + 8 * at.ASLEEP, 1, 0):
            call_address(words(pool)[at.RELEASE], box[at.LOCK], 0, 0, 0)
    run_share(first_share, table)
    spins = 0
    for helper in range(1, threads):
        address = pool + helper * at.MAILBOX_BYTES
        while atomic_load(address + 8 * at.DONE) != words(address)[at.POSTED]:
            if spins < PATIENCE or not take(address):
                spins = wait(pool, spins)


@register_jitable(_nrt=False)
def take(address: int) -> bool:
    """Do the share in a mailbox, if it is new and no other thread is quicker. Shares are numbered."""
    number, claimed = atomic_load(address + 8 * at.POSTED), address + 8 * at.CLAIMED
    if atomic_load(claimed) == number or not compare_and_swap(claimed, number - 1, number):
        return False
    run_share(words(address)[at.SHARE], words(address)[at.TABLE])
    atomic_store(address + 8 * at.DONE, number)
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
