"""Solutions to chapter 14. Each takes the place of its namesake there."""


def spread(x):
    # With the use inside the branches, only the results have to agree.
    return x - x.mean() if x.max() > 10 else x - x / 2


def apply_one(x, which, functions):
    y = x
    for k, function in enumerate(functions):  # Python unrolls this into one `if` node for each function.
        if which == k:
            y = function(x)
    return y


def gcd(a, b):
    while b != 0:
        a, b = b, a % b
    return a
