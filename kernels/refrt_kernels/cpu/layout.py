"""The tables of 64-bit words through which Python and the compiled replay loop talk."""

# A program starts with a header, which describes the arrays that a call must bring.
POOL, NEEDS_HELPERS, ARRAY_TYPE, TABLE_START, SLOTS, FIRST_ARGUMENT, ARGUMENTS, CODE = range(8)
HEADER = 8
"""After it comes, for each argument, its dtype's address, its rank and its sizes. Then comes the code."""

# Every instruction has this many words. The first is its kind.
INSTRUCTION = 7
RUN = 0
"""function, address of its arguments, jobs, grain, threads, cycles"""
JUMP_UNLESS = 1
"""target, slot of the condition, its byte offset"""
JUMP = 2
"""target"""
STOP = 3

# What the loop returns. A positive number is the instruction at which to resume.
FINISHED, FAILED, UNREADY = 0, -1, -2

# A pool is a row of mailboxes, each in cache lines of its own. The first describes the pool.
MAILBOX_BYTES = 128
OWNED, STARTED, ACQUIRE, RELEASE, YIELD = range(5)
STATE, FUNCTION, WORDS, TABLE, BEGIN, END, ASLEEP, LOCK = range(8)
IDLE, POSTED, TAKEN = range(3)
