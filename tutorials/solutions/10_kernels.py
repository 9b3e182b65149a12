"""Solutions to chapter 10. Each takes the place of its namesake there."""


def summing_source(region):
    header, *loop, store = kernel_source(region).splitlines()
    return "\n".join(
        [header, "    total = 0.0", *loop, store.replace("y[i] =", "total +="), "    y[0] = total"]
    )


def may_fuse(graph, producer, user):
    # Any other path between them would become a cycle through the fused node.
    return not any(
        nx.has_path(graph, other, user) for other in graph.successors(producer) if other is not user
    )


def turned(shape, strides, offset):
    (rows, columns), (down, across) = shape[::-1], strides[::-1]  # Transpose.
    offset, down = offset + (rows - 1) * down, -down  # Start at the last row, and walk up.
    return (rows, columns - 1), (down, across), offset + across  # Skip a column.
