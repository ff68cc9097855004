"""Inline PTX, translated into the language, so that it runs on every device, the CPU included.

Only scalar arithmetic is understood. The registers are a list of (name, bits), newest first."""

import ir
import libdevice
import tl

HINT = "write this with the functions of tl; docs/language.md lists the instructions that are supported"
TYPES = ("pred", "b16", "b32", "b64", "u16", "u32", "u64", "s16", "s32", "s64", "f16", "bf16", "f32", "f64")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These leave the result as the language's own operation has it, to within the instruction's accuracy.
HARMLESS = ("rn", "approx", "full", "ftz", "lo")


def dtype_named(name):
    if name == "pred" or name == "bf16":
        return tl.int1 if name == "pred" else tl.bfloat16
    return tl.dtype(name.replace("b", "u").replace("s", "i").replace("f", "fp"))


def to_bits(x):
    width = 64 if x.dtype.is_ptr() else x.dtype.primitive_bitwidth
    return x.to(tl.get_int_dtype(width, False), bitcast=True)


def from_bits(bits, dtype):
    return bits.to(tl.get_int_dtype(dtype.primitive_bitwidth, False)).to(dtype, bitcast=True)


def find(registers, name):
    for each, bits in registers:
        if each == name:
            return bits
    return None


def read(registers, word, dtype):
    bits = find(registers, word)
    if bits is not None:
        return from_bits(bits, dtype)
    is_number = [word.startswith(first) for first in "- 0 1 2 3 4 5 6 7 8 9".split()]
    assert any(is_number), (f"inline PTX reads '{word}', which has no value", HINT)
    for prefix, exact in (("0f", tl.float32), ("0F", tl.float32), ("0d", tl.float64), ("0D", tl.float64)):
        if word.startswith(prefix):
            number = from_bits(tl.full((), int(prefix.join(word.split(prefix)[1:]), 16), tl.uint64), exact)
            return number.to(dtype) if dtype.is_floating() else from_bits(to_bits(number), dtype)
    return tl.full((), float(word) if dtype.is_floating() else int(word.replace("U", ""), 0), dtype)


def compare(test, a, b):
    outcomes = (a == b, (a < b) | (a > b), a < b, a <= b, a > b, a >= b)
    return find(zip(COMPARISONS, outcomes), test)


def convert(a, dtype, modifiers):
    for name, rounding in (("rni", "rint"), ("rzi", "trunc"), ("rmi", "floor"), ("rpi", "ceil")):
        if name in modifiers:
            a = ir.apply(rounding, a if a.dtype == tl.float64 else a.to(tl.float32))
    narrows = a.dtype.is_floating() and dtype.is_int() and dtype.int_bitwidth < 32
    return (
        tl.clamp(a, dtype.get_int_min_value(), dtype.get_int_max_value()).to(dtype)
        if narrows
        else a.to(dtype)
    )


def unary(opcode, a, is_precise):
    if opcode == "mov" or opcode == "not":
        return a if opcode == "mov" else ~a
    if opcode == "neg":
        return a * -1 if a.dtype.is_floating() else -a
    if opcode == "abs" or opcode == "popc" or opcode == "clz":
        return tl.abs(a) if opcode == "abs" else getattr(libdevice, opcode)(a)
    wide = a if a.dtype == tl.float64 else a.to(tl.float32)
    if opcode == "rcp":
        return binary("div", tl.full((), 1, wide.dtype), wide, is_precise).to(a.dtype)
    if opcode == "sqrt" or opcode == "rsqrt":
        return ir.apply(opcode, wide, precise=is_precise and opcode == "sqrt").to(a.dtype)
    if opcode == "tanh":
        return libdevice.tanh(wide).to(a.dtype)
    op = find((("ex2", "exp2"), ("lg2", "fast_log2"), ("sin", "fast_sin"), ("cos", "fast_cos")), opcode)
    return None if op is None else ir.apply(op, a.to(tl.float32)).to(a.dtype)


def binary(opcode, a, b, is_precise):
    if opcode in ("add", "sub", "mul", "div", "rem", "min", "max"):
        return ir.apply(opcode, a, b, precise=is_precise and opcode == "div" and a.dtype.is_floating())
    if opcode in ("and", "or", "xor", "shl", "shr") and a.dtype.is_int():
        return ir.apply(opcode, a, b)
    return None


def compute(instruction, words, registers):
    """The value that one instruction writes, or None if it is not supported."""
    opcode, suffixes = instruction.split(".")[0], instruction.split(".")[1:]
    dtypes = [dtype_named(each) for each in suffixes if each in TYPES]
    modifiers = [each for each in suffixes if each not in TYPES and each not in HARMLESS]
    if not dtypes:
        return None
    if opcode == "selp" and len(words) == 3:
        return tl.where(
            read(registers, words[2], tl.int1), *[read(registers, w, dtypes[0]) for w in words[:2]]
        )
    inputs = [read(registers, word, dtypes[-1]) for word in words]
    if opcode == "setp" and len(inputs) == 2 and len(modifiers) == 1:
        return compare(modifiers[0], *inputs)
    if opcode == "cvt" and len(inputs) == 1 and modifiers in ((), ("rni",), ("rzi",), ("rmi",), ("rpi",)):
        return convert(inputs[0], dtypes[0], modifiers)
    if opcode == "mul" and len(inputs) == 2 and modifiers == ("hi",):
        return libdevice.mulhi(*inputs)
    if modifiers or len(inputs) not in (1, 2, 3):
        return None
    if len(inputs) == 3:
        return tl.fma(*inputs) if opcode == "fma" or opcode == "mad" else None
    return (unary if len(inputs) == 1 else binary)(opcode, *inputs, "rn" in suffixes)


def execute(words, registers):
    guard = words[0] if words[0].startswith("@") else None
    words = words[1:] if guard else words
    value = compute(words[0], words[2:], registers) if len(words) > 1 else None
    assert value is not None, (f"the PTX instruction '{' '.join(words)}' is not supported", HINT)
    bits, old = to_bits(value), find(registers, words[1])
    if guard and old is not None:
        is_set = read(registers, guard.replace("@", "").replace("!", ""), tl.int1)
        bits = tl.where(is_set ^ ("!" in guard), bits, old)
    return ((words[1], bits),) + registers


def run(text, inputs, dtypes):
    registers = [(f"${len(dtypes) + i}", to_bits(x)) for i, x in enumerate(inputs)]
    text = " ".join([line.split("//")[0] for line in text.split("\n")])
    for statement in text.replace(",", " ").replace("{", " { ").replace("}", " } ").split(";"):
        words = statement.split()
        while words and words[0] in ("{", "}"):
            words = words[1:]
        assert "{" not in words, (f"vector operands are not supported, as in '{' '.join(words)}'", HINT)
        if words and not words[0].startswith(".reg"):
            registers = execute(words, registers)
    outputs = [read(registers, f"${i}", dtype) for i, dtype in enumerate(dtypes)]
    for x in inputs:
        outputs = [tl.broadcast(output, x)[0] for output in outputs]
    return outputs
