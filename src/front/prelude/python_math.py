"""Python's `math` on constexprs, for the prelude and for files that are compiled without Python."""

pi = 3.141592653589793
tau = 2 * pi
e = 2.718281828459045
inf = float("inf")
nan = float("nan")


def floor(x):
    return int(x // 1)


def ceil(x):
    return -floor(-x)


def pow(x, y):
    return float(x) ** y


def prod(factors):
    product = 1
    for factor in factors:
        product *= factor
    return product


def factorial(n):
    return prod(range(2, n + 1))
