"""The tables of 64-bit words through which Python and the compiled replay loop talk."""

# A program starts with a header, which describes the arrays that a call must bring.
POOL, NEEDS_HELPERS, ARRAY_TYPE, TABLE_START, SLOTS, FIRST_ARGUMENT, ARGUMENTS, CODE, DATA = range(9)
HEADER = 9
"""After it come each argument's dtype, rank, sizes and strides (0 for any), then the code, then the data."""

# Every instruction has this many words. The first is its kind.
INSTRUCTION = 5
RUN = 0
"""where in the data the first thread's share is, the words in a share, threads, cycles"""
JUMP_UNLESS = 1
"""target, slot of the condition, its byte offset"""
JUMP = 2
"""target"""
STOP = 3

# A share is what one thread does in a phase: some calls, and then a 0.
FUNCTION, BACK_TO_ARGUMENTS, BEGIN, END = range(4)
CALL = 4

# What the loop returns. A positive number is the instruction at which to resume.
FINISHED, FAILED, UNREADY = 0, -1, -2

# A pool is a row of mailboxes. The first describes the pool.
OWNED, STARTED, ACQUIRE, RELEASE, YIELD, ROUND_TRIP, SMALL_PHASES = range(7)
EMPTY_SHARE = 16
"""This word is always 0."""
# A cache line that one core writes must travel before another can read it. So what is written at
# different times, or by different threads, lies a pair of lines apart.
POSTED, SHARE, TABLE = range(3)
CLAIMED, DONE, ASLEEP, LOCK = 16, 32, 48, 49
MAILBOX_BYTES = 8 * 64
