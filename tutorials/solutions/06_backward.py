"""Solutions to chapter 6. Each takes the place of its namesake there."""


def recurrent_backward(stack, w, dx):
    dw = 0.0
    for x, y in reversed(stack):
        d_product = dx * (1 - y * y)
        dx, dw = d_product * w, dw + d_product * x  # The gradient of x is replaced; that of w adds up.
    return dx, dw


def backward_without_stack(start, trips, dx):
    # The time is quadratic. Keeping every √n-th x gives √n memory for only one more forward pass.
    for iteration in reversed(range(trips)):
        x = start
        for _ in range(iteration):
            x = x * x
        dx = dx * 2 * x
    return dx


def saved_bytes(lowered):
    made = [value for value in lowered.forward.results("saved") if value.producer is not None]
    return sum(value.type.size * value.type.dtype.itemsize for value in made)
