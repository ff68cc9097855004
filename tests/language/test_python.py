"""The language against Python itself: the same text is run by both, and must agree or be a compile error."""

import collections
import fractions
import itertools
import math
import textwrap

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import check, define, run

NUMBERS = """0 1 -1 2 -7 64 True 2**53+1 -2**63 10**30+7 3**70 0.0 -0.0 0.1 -2.5 3.0 2.0**53 1e16 1e300 5e-324
    float('inf') -float('inf') float('nan')""".split()
OPERATORS = "+ - * / // % ** << >> & | ^ == != < <= > >= and or".split()
SCOPE = {
    "math": math,
    "Point": collections.namedtuple("Point", "x y"),
    "Flipped": collections.namedtuple("Flipped", "y x"),
    "NOTHING": frozenset(),
    "ONE": fractions.Fraction(1),
    "MINUS_ZERO": -0.0,
    "i": 99,
    "v": 99,
}


def fold(expressions, capsys):
    """How the compiler spells the value of each."""
    body = "".join(f"    tl.static_print(({each},))\n" for each in expressions)
    define(f"@eft.jit\ndef kernel(out):\n{body}", **SCOPE)["kernel"].warmup(np.zeros(1), grid=(1,))
    return dict(zip(expressions, capsys.readouterr().out.splitlines()))


def python_value(expression):
    """None where Python raises, or leaves the numbers that the language has."""
    try:
        value = eval(expression, dict(SCOPE))
    except (ArithmeticError, TypeError, ValueError):
        return None
    return None if isinstance(value, complex) or (isinstance(value, int) and abs(value) >> 126) else value


@pytest.mark.parametrize("operator", OPERATORS)
def test_operators_on_constexprs_are_pythons(operator, capsys):
    pairs = itertools.product(NUMBERS, NUMBERS)
    grows = operator in ("**", "<<")
    expressions = [f"({a}) {operator} ({b})" for a, b in pairs if not grows or "*" not in b or "." in b]
    values = {each: python_value(each) for each in expressions}
    expected = {each: str((value,)) for each, value in values.items() if value is not None}
    assert fold(list(expected), capsys) == expected
    for each in [each for each in values if each not in expected][::7]:
        with pytest.raises(eft.CompilationError):
            fold([each], capsys)


CONSTANTS = r"""
    abs(-0.0), abs(True), abs(-3), -True, ~True, -2**2, 2**-1, min(0.0, -0.0), max(-0.0, 0.0), sum((-0.0,))
    max(1, 1.0), min((2, 1), (2, 0.5)), int(-2.7), int(' -5'), int('+12'), int('ff', 16), float('-0'), float(2**80 + 1)
    (1, 2) == (1.0, 2), (0.0,) == (-0.0,), (1, (2, 3)) < (1, (2, 4)), (1,) < (1, 0), () <= (), (2,) > (1, None)
    0.0 is -0.0, 1 is True, None is None, 1.0 in (1, 2), (1, 2) in ((1, 2.0),), 'b' not in 'abc', 1 < 2 > 3, 1 < 2 < 3
    [(x in (x,), x == x, (x,) == (x,), (x,) <= (x,)) for x in (float('nan'),)][0]
    bool(range(0)), bool(range(3, 0, -1)), bool(NOTHING), bool(ONE), bool(''), bool(-0.0), not (), bool(float('nan'))
    len('né'), '\x41\101\u00e9\U0001F600' == 'AAé😀', '\a\b\f\v', r'\n', 'it\'s', 'a\tb'.split() == ['a', 'b'], 'é' > 'z'
    str(1e16), str(1.5e-7), str(0.1 + 0.2), str(1 / 3), str(123456789012345678.0), str(-float('nan')), str(('a', None))
    f'{255:#x} {255:08X} {-5:+05d} {5:b} {-8:#o} {1234567:,} {7:<3}| {7:^4}| {7:*>4} {True:d} {3:.1f} {True:3}'
    f'{2.5:.3f} {-0.0:e} {1e-5:g} {2.5:8} {"a":>3} {"a":03} {"a"!r} {"a"!s} {1 + 1 = } {"a"=} {1, 2} {{}}'
    [f'{x:=5}' for x in (-1,)][0], (1, 2, 3, 4)[::-2], (1, 2, 3)[5:], (1, 2) * -1, (*range(2), *(3,)), tuple(zip((1, 2), (3,)))
""".strip().splitlines()  # fmt: skip  # noqa: E501


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_other_constant_expressions_are_pythons(capsys):
    expressions = [f"({line.strip()})" for line in CONSTANTS]
    assert fold(expressions, capsys) == {each: str((eval(each, dict(SCOPE)),)) for each in expressions}


# Each is the body of f(n, m), with the value of its last line.
AGREED = [
    "(n, 1) == (5, 1)",
    "(n, m) != (5, 2)",
    "[n, (m, 3)] == [5, (2, 3.0)]",
    "(n, 1) == (n, 2)",
    "(n, None) == (m, None)",
    "(n,) == (n, m)",
    "t = (5, 2); t == (5, 2)",
    "Point(n, m) == (5, 2)",
    "(n, m) < (5, 3)",
    "(n, m, 0) >= (5, 2)",
    "((n, 1), m) <= ((5, 1), 2)",
    "n in (0, 5)",
    "5 not in (n, m)",
    "(n, m) in ((5, 2), (0, 0))",
    "max((n, m), (5, 3))[1] + 10 * min([(n, m), (m, n)])[0]",
    "min((n, m, 3)) + 10 * max(n, m, 3) + 100 * sum((n, m, True)) + 1000 * len((n, m))",
    "2 * any((n, m > 2, 0)) + all([n, m, 3])",
    "1 if (n,) else 2",
    "0 < n <= 5 != m",
    "total = 0; [total := total + j * n for j in range(4)]; total",
    "[last := j + n for j in range(4) if (seen := j) is not None]; last * 10 + seen",
    "total = 0; [[total := total + j * k for j in range(3)] for k in (n, m)]; total",
    "total = 0; [(total := total + j) if n > j else 0 for j in range(4)]; total",
    "j = n; [j for j in range(4)]; j",
    "j, k = n, m; [j + k for j, (k, _) in ((1, (2, 3)),)]; j * 10 + k",
    "j = (n, m); sum([j * 2 for j in j]) + j[0]",
    "[i for i in range(3)]; i",
    "x = n; x += (x := m) + x; x",
    "x = n; t = (x, (x := m), x); t[0] * 100 + t[1] * 10 + t[2]",
    "n, m = m, n + m; x = y = n; n, n = x, m; y * 10 + n",
    "x = 1\nif n > 2 and (y := m) > 1:\n    x = y\nx",
    "x = 1\nif n or 5:\n    x = 2\nx",
    "n or 0",
    "x = 0.0\nif n > 2:\n    x = -0.0\nx",
    "-0.0 if n > 2 else 0.0",
    "t = (0.0, 1) if n > 2 else (-0.0, 1); t[0]",
    "x: tl.constexpr = 0.0\nif n > 2:\n    x: tl.constexpr = -0.0\nx",
    "x: tl.constexpr = 0.0\nfor _ in range(m):\n    x = -x\nx",
    "x: tl.constexpr = 0.0\nfor _ in range(m):\n    x = -0.0\nx",
]
# Python gives these a meaning that the language does not.
REFUSED = [
    "n or 5",
    "(n > 2) and 7",
    "x = 1; (n > 2) and (x := m) > 0; x",
    "x = 1; n < 2 < (x := m); x",
    "any((x := j) > 1 for j in range(4)); x",
    "squares = (j * j for j in range(4)); sum(squares) + sum(squares)",
    "for i in range(n):\n    pass\ni",
    "if n > 2:\n    v = m\nv",
    "x = 0\nwhile (v := x) < n:\n    x = x + 1\nv",
    "(Point(n, m) if n > 2 else Flipped(n, m)).x",
    "ONE == 1",
    "range(0) == range(2, 2)",
    "[n] is [n]",
    "b'a' == 'a'",
    "len(f'{5:{2}}')",
]


def compile_and_run(body):
    """What the kernel and what Python give, for some arguments."""
    *lines, last = body.replace("; ", "\n").splitlines()
    text = textwrap.indent("\n".join([*lines, f"return {last}"]), "    ")
    scope = define(
        f"def plain(n, m):\n{text}\n@eft.jit\ndef f(n, m):\n{text}\n"
        "@eft.jit\ndef kernel(out, given):\n    tl.store(out, f(tl.load(given), tl.load(given + 1)))\n",
        **SCOPE,
    )
    actual, expected = [], []
    for pair in (5, 2), (5, 3), (0, 0), (2, 5), (6, 1):
        out = np.zeros(1)
        scope["kernel"][(1,)](out, np.array(pair, np.int32))
        actual.append(repr(float(out[0])))
        expected.append(repr(float(scope["plain"](*pair))))
    return actual, expected


@pytest.mark.parametrize("body", AGREED)
def test_run_time_values_in_pythons_forms(body):
    actual, expected = compile_and_run(body)
    assert actual == expected


@pytest.mark.parametrize("body", REFUSED)
def test_what_would_differ_from_python_is_an_error(body):
    with pytest.raises(eft.CompilationError, match=r"snippet\d+.py:\d+"):
        compile_and_run(body)


def test_blocks_in_tuples_and_skipped_writes_are_errors(cpu):
    x = np.zeros(4, np.int32)
    for code in "(x, 1) == (x + 0, 1)", "x in (0, 1)", "0 < tl.sum(x) < tl.atomic_add(x_ptr, 1)":
        with pytest.raises(eft.CompilationError):
            run(cpu, code, None, x=x)


MINUS_ZEROS = [
    "tl.full(x.shape, -0.0, x.dtype)",
    "tl.full(x.shape, MINUS_ZERO, x.dtype)",
    "tl.full(x.shape, 0.0 * -1, x.dtype)",
    "tl.full(x.shape, given, x.dtype)",
    "x * -0.0",
    "-0.0 / x",
    "-(x - x) + -0.0",
    "-0.0 - (x - x)",
    "tl.where(x > 0, -0.0, x)",
    "tl.where(x > 0, -0.0, 0.0)",
    "tl.load(x_ptr + tl.arange(0, x.numel), x < 0, -0.0)",
    "tl.minimum(x, -0.0)",
    "tl.clamp(-x, -0.0, 1.0)",
    "libdevice.copysign((x - x).to(tl.float32), -0.0)",
    "tl.fma(x, tl.full(x.shape, -0.0, x.dtype), tl.full(x.shape, -0.0, x.dtype))",
    "tl.broadcast_to(tl.sum(x * -0.0), x.shape)",
    "tl.broadcast_to(tl.max(x * -0.0), x.shape)",
    "tl.cumsum(x * -0.0)",
    "tl.cumsum(x * -0.0, reverse=True)",
    "tl.flip(x * -0.0)",
    "tl.sort(x * -0.0)",
]


@pytest.mark.parametrize(
    "dtype, size", [(np.float32, 64), (np.float16, 8), (np.float64, 256), (np.float32, 96)]
)
def test_minus_zero_keeps_its_sign(device, dtype, size):
    rows = [
        f"tl.store(rows + {row * size} + tl.arange(0, {size}), {code})"
        for row, code in enumerate(MINUS_ZEROS)
    ]
    out = device.put(np.ones((len(rows), size), dtype))
    run(device, "\n".join([*rows, "0"]), None, SCOPE, x=np.full(size, 3, dtype), given=-0.0, rows=out)
    wrong = [
        code for code, row in zip(MINUS_ZEROS, device.get(out)) if row.any() or not np.signbit(row).all()
    ]
    assert not wrong


@eft.jit
def tell(out, C: tl.constexpr):
    tl.store(out, C[0])
    tl.store(out + 1, len(str(C)))


def test_constexprs_that_python_calls_equal_get_kernels_of_their_own(device):
    for value in 0.0, -0.0, 0, False, math.inf, math.nan, -math.nan:
        out = device.put(np.ones(2, np.float32))
        tell[(1,)](out, (value,))
        assert device.get(out).tobytes() == np.array([value, len(str((value,)))], np.float32).tobytes()


@eft.constexpr_function
def element_of(value):
    if isinstance(value, tl.tensor_descriptor):
        return value.dtype
    if isinstance(value, tl.tensor):
        return value.dtype.element_ty
    raise ValueError(f"{type(value)} has no elements")


def test_a_constexpr_function_may_look_at_the_types_of_run_time_values(cpu):
    code = """
        descriptor = tl.make_tensor_descriptor(x_ptr, [16], [1], [16])
        tl.full((), 1, element_of(x_ptr)) + tl.full((), 2, element_of(descriptor))
    """
    check(cpu, code, np.int16(3), scope={"element_of": element_of}, x=np.zeros(16, np.int16))
