"""Solutions to chapter 5. Each takes the place of its namesake there."""


def same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a.hex() == b.hex() if isinstance(a, float) else a == b


def pick_all(table):
    # A tensor is an input of the program. Only its type is guarded.
    return [pick(table, paddle.to_tensor(position)) for position in range(len(table))]
