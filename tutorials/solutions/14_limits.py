"""Solutions to chapter 14. Each takes the place of its namesake there."""


def spread(x):
    # With the use inside the branches, only the results have to agree.
    return x - x.mean() if x.max() > 10 else x - x / 2


def ranked(rows, scores):
    return paddle.stack(rows)[scores.argsort()]


def gcd(a, b):
    while b != 0:
        a, b = b, a % b
    return a
