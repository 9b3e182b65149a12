"""Solutions to chapter 2. Each takes the place of its namesake there."""


def lucky_example():
    # Any sum above 4 and up to 8 is halved three times. A test on such inputs alone would pass.
    return [4.0, 4.0]


def run_guarded(program, x):
    lines, result = program
    values = {"x": x}
    for name, op, operands in lines:
        if op != "expect":
            values[name] = getattr(np, op)(*(values.get(each, each) for each in operands))
        elif bool(values[operands[0]]) != operands[1]:
            raise ValueError(f"{operands[0]} was {operands[1]} when this program was traced")
    return values[result]


def broadcast(a, b):
    rank = max(len(a), len(b))
    a, b = (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b
    shape = []
    for sizes in zip(a, b):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise ValueError(f"cannot broadcast {a} and {b}")
        # Beside a 3, an unknown size must be 3 or 1, and the result is 3 either way.
        shape.append(known.pop() if known else None if None in sizes else 1)
    return tuple(shape)
