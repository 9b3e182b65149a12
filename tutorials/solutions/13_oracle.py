"""Solutions to chapter 13. Each takes the place of its namesake there."""


def sum_tolerance(terms):
    # This is the worst case. In a long sum the errors mostly cancel, so a tighter bound will do.
    return (len(terms) - 1) * 2**-24 * np.abs(terms).sum(dtype="float64")


class Softmax(oracle.Stepwise):
    def compute(self, node, operands):
        if node.name != "softmax":
            return super().compute(node, operands)
        (x,) = operands
        # The maximum cancels in the quotient. Without it, exp overflows, or a whole row becomes 0 / 0.
        weights = np.exp(x - x.max(-1, keepdims=True))
        return [weights / weights.sum(-1, keepdims=True)]


def shrink(numbers, is_wrong):
    for k in range(len(numbers)):
        fewer = numbers[:k] + numbers[k + 1 :]
        if is_wrong(fewer):
            return shrink(fewer, is_wrong)
    return numbers
