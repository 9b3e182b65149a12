"""Solutions to chapter 9. Each takes the place of its namesake there."""


def lowest_peak(graph):
    # The number of orders grows like a factorial, which is why real schedulers are greedy.
    return min(peak(graph, order) for order in nx.all_topological_sorts(graph))


def send_early(x):
    local = paddle.exp(x).sum()
    with scheduling_priority(-1):  # The sum alone would not do: it is not ready until this has run.
        wave = paddle.sin(x)
    rest = paddle.cos(x).sum()
    with scheduling_priority(-1):
        to_send = wave.sum()
    return to_send, local + rest


def place(blocks):
    offsets = []
    for size, first, last in blocks:
        taken = [(at, at + n) for at, (n, a, b) in zip(offsets, blocks) if a <= last and first <= b]
        offset = 0
        for start, end in sorted(taken):
            if offset + size > start:
                offset = max(offset, end)
        offsets.append(offset)
    return offsets
