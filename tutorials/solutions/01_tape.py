"""Solutions to chapter 1. Each takes the place of its namesake there."""


def divide_entry():
    # The derivative by b is -a / b², which is -y / b. So `a` need not be kept for the backward pass.
    return np.divide, [lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b]


def estimate_gradient(f, x):
    # This costs two calls of `f` for each element. The tape finds them all in one pass.
    step = 1e-5
    return np.array([(f(x + nudge) - f(x - nudge)) / (2 * step) for nudge in step * np.eye(len(x))])


def count_steps(tensor):
    seen, pending = set(), [tensor._track]
    while pending:
        track = pending.pop()
        if track is not None and track.step is not None and track.step not in seen:
            seen.add(track.step)
            pending += track.step.inputs
    return len(seen)
