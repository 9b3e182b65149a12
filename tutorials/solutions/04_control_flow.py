"""Solutions to chapter 4. Each takes the place of its namesake there."""


def and_(left, right):
    # refrt makes an `if` node here, so that `i < n and x[i] > 0` never reads past the end.
    return paddle.logical_and(left, right()) if isinstance(left, paddle.Tensor) else left and right()


def if_with_journal(test, then, otherwise, box):
    before, sides = dict(box), []
    for side in (then, otherwise):
        side(box)
        sides.append(dict(box))
        box.update(before)
    first, second = sides
    for key in before:
        if first[key] is not second[key]:
            box[key] = paddle.where(test, first[key], second[key])
        else:
            box[key] = first[key]


def first_big_with_flags(numbers):
    total, result, running, looping = 0, None, True, True
    for number in numbers:
        if looping and number >= 0:
            if number > 9:
                result, running, looping = number, False, False  # A `return` also ends the loop.
            else:
                total += number
                looping = total <= 12
    if running:
        result = -total
    return result
