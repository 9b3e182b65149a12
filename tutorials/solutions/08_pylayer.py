"""Solutions to chapter 8. Each takes the place of its namesake there."""


class ClipGradient(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, dy):
        return dy.clip(-1, 1)


class Thrifty(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp().sin()

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensor()
        again = x.exp()
        return dy * again.cos() * again


def prune_chain(nodes, used):
    used, kept = set(used), []
    for each in reversed(nodes):  # Need flows from users to producers.
        each = prune_operands(prune_results(each, used))
        if each["results"]:
            kept.insert(0, each)
            used.update(each["operands"])
    return kept
