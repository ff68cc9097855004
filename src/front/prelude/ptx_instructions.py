"""What the instructions of inline PTX compute. Each function gives None for what is not supported."""

import ir
import libdevice
import tl
from ptx import fields, find, from_bits, fuse, integer_named, read, to_bits, width_of

TYPES = "pred b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 tf32 f32 f64".split()
# These hold two numbers in one register.
PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2", "e2m1x2", "ue8m0x2")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These leave the result as the language's own operation has it, to within the instruction's accuracy.
HARMLESS = ("rn", "approx", "full", "ftz", "lo", "global", "nc", "ca", "cg", "cs", "wb")
E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def dtype_named(name):
    special = (("pred", tl.int1), ("bf16", tl.bfloat16), ("tf32", tl.float32), ("e2m1", tl.uint8))
    known = find(special + (("e4m3", tl.float8e4nv), ("e5m2", tl.float8e5)), name)
    return known or tl.dtype(name.replace("b", "u").replace("s", "i").replace("f", "fp"))


def read_pair(registers, word, name):
    if name == "ue8m0x2":
        return [tl._from_exponent(half) for half in fields(read(registers, word, tl.uint16), 8, 2)]
    if name == "e2m1x2":
        return [tl._from_e2m1(half) for half in fields(read(registers, word, tl.uint8), 4, 2)]
    dtype = dtype_named(name.replace("x2", ""))
    width = width_of(dtype)
    bits = read(registers, word, tl.get_int_dtype(2 * width, False))
    return [from_bits(half, dtype) for half in fields(bits, width, 2)]


def compare(test, a, b):
    outcomes = (a == b, (a < b) | (a > b), a < b, a <= b, a > b, a >= b)
    return find(zip(COMPARISONS, outcomes), test)


def classify(test, a):
    size = tl.abs(a)
    is_finite = size < float("inf")
    is_subnormal = (size > 0) & (to_bits(size) >> a.dtype.fp_mantissa_width == 0)
    names = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    outcomes = (is_finite, size == float("inf"), a == a, a != a, is_finite & ~is_subnormal, is_subnormal)
    return find(zip(names, outcomes), test)


def to_e2m1(a):
    """Ties go to the even code, and NaN to the largest."""
    size = tl.abs(a)
    below = [size < edge if place % 2 else size <= edge for place, edge in enumerate(E2M1_MIDPOINTS)]
    return (7 - sum([each.to(tl.uint32) for each in below]) | (to_bits(a) >> 31 & (a == a)) << 3).to(tl.uint8)


def to_exponent(a, modifiers):
    """The exponent field alone, rounded up or toward zero. 255 is NaN."""
    bits = to_bits(tl.abs(a.to(tl.float32)))
    field = tl.where(bits > 1 << 22, bits + (1 << 23) - 1 >> 23, 0) if "rp" in modifiers else bits >> 23
    return tl.where(a == a, tl.minimum(field, 254) if "satfinite" in modifiers else field, 255).to(tl.uint8)


def convert(a, name, modifiers):
    if name == "ue8m0":
        return to_exponent(a, modifiers)
    dtype = dtype_named(name)
    if name == "tf32":
        rounded = from_bits(to_bits(a) + 0x1000 & 0xFFFFE000, dtype)
        return tl.where(a == a, rounded, a) if modifiers == ("rna",) else None
    for modifier in modifiers:
        rounding = find((("rni", "rint"), ("rzi", "trunc"), ("rmi", "floor"), ("rpi", "ceil")), modifier)
        if rounding:
            a = ir.apply(rounding, a if a.dtype == tl.float64 else a.to(tl.float32))
        elif modifier == "relu":
            a = tl.maximum(a, 0.0, tl.PropagateNan.ALL)
        elif modifier == "sat" and dtype.is_floating() and a.dtype.is_floating():
            a = tl.clamp(a, 0.0, 1.0)
        elif modifier == "rz" and dtype.is_floating() and a.dtype.is_floating():
            a = a.to(dtype, fp_downcast_rounding="rtz")
        elif modifier != "satfinite" or width_of(dtype) > 8:
            return None
    if name == "e2m1":
        return to_e2m1(a.to(tl.float32))
    if a.dtype.is_floating() and dtype.is_int() and dtype.int_bitwidth < 32:
        a = tl.clamp(a.to(tl.int32), dtype.get_int_min_value(), dtype.get_int_max_value())
    return fill_register(a.to(dtype))


def fill_register(a):
    """`cvt` and `ld` may write to a wider register, and then extend the sign."""
    return a.to(tl.int32) if a.dtype in (tl.int8, tl.int16) else a


def unary(opcode, a, is_precise):
    if opcode == "mov" or opcode == "abs":
        return a if opcode == "mov" else tl.abs(a)
    if opcode == "neg" or opcode == "not":
        return -a if opcode == "neg" else ~a
    if opcode in ("popc", "clz", "brev"):
        return getattr(libdevice, opcode)(a)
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
    return libdevice.copysign(b, a) if opcode == "copysign" else None


def permute_bytes(a, b, selector):
    """The top bit of each nibble asks for the sign of its byte, in all eight places."""
    picked = to_bits(libdevice.byte_perm(a, b, selector))
    signed = fuse([(selector >> 4 * place + 3 & 1).to(tl.uint8) for place in range(4)], 8)
    return picked & ~(signed * 255) | (picked >> 7 & signed) * 255


def extract_field(a, start, length):
    width = width_of(a.dtype)
    start, length = start & 255, length & 255
    spare = width - tl.minimum(length, width)
    return tl.where(length == 0, 0, a >> start << spare >> spare)


def look_up(a, b, c, table):
    """Bit i of `table` is the outcome where the bits of a, b and c spell i."""
    outcome = a & 0
    for row in range(8):
        if table >> row & 1:
            outcome |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return outcome


def ternary(opcode, a, b, c):
    if opcode == "fma" or opcode == "mad":
        return ir.apply("fma", a, b, c) if a.dtype.is_floating() else a * b + c
    return permute_bytes(a, b, c) if opcode == "prmt" else extract_field(a, b, c) if opcode == "bfe" else None


def extremum(opcode, modifiers, a, b):
    rest = [each for each in modifiers if each != "NaN"]
    if rest not in ((), ("xorsign", "abs")):
        return None
    value = ir.apply(opcode, *[tl.abs(x) if rest else x for x in (a, b)], propagate_nan="NaN" in modifiers)
    sign = (to_bits(a) ^ to_bits(b)) & 1 << width_of(a.dtype) - 1
    return from_bits(to_bits(value) | sign, a.dtype) if rest else value


def compute(opcode, modifiers, inputs, is_precise):
    if opcode == "setp" and len(inputs) == 2 and len(modifiers) == 1:
        return compare(modifiers[0], *inputs)
    if opcode == "testp" and len(inputs) == 1 and len(modifiers) == 1:
        return classify(modifiers[0], inputs[0])
    if opcode == "mul" and len(inputs) == 2 and modifiers == ("hi",):
        return libdevice.mulhi(*inputs)
    if opcode == "mul" and len(inputs) == 2 and modifiers == ("wide",):
        wide = tl.get_int_dtype(2 * width_of(inputs[0].dtype), inputs[0].dtype.is_int_signed())
        return inputs[0].to(wide) * inputs[1].to(wide)
    if opcode == "shf" and len(inputs) == 3 and len(modifiers) == 2:
        count = inputs[2] & 31 if modifiers[1] == "wrap" else tl.where(inputs[2] < 32, inputs[2], 32)
        return (fuse(inputs[:2], 32) >> (32 - count if modifiers[0] == "l" else count)).to(tl.uint32)
    if opcode in ("min", "max") and len(inputs) == 2 and modifiers:
        return extremum(opcode, modifiers, *inputs)
    if modifiers == ("sat",) and inputs[0].dtype.is_floating():
        value = compute(opcode, (), inputs, is_precise)
        return None if value is None else tl.clamp(value, 0.0, 1.0).to(value.dtype)
    if modifiers or len(inputs) > 3:
        return None
    if len(inputs) == 3:
        return ternary(opcode, *inputs)
    return (unary if len(inputs) == 1 else binary)(opcode, *inputs, is_precise)


def compute_pair(opcode, modifiers, types, words, registers):
    if types[-1] in PAIRS:
        halves = zip(*[read_pair(registers, word, types[-1]) for word in words])
    else:  # The first operand goes to the upper half.
        halves = [(read(registers, word, dtype_named(types[-1])),) for word in reversed(words)]
    if len(halves) != 2 or types[0] not in PAIRS or opcode == "setp":
        return None
    name = types[0].replace("x2", "")
    values = [
        convert(each[0], name, modifiers) if opcode == "cvt" else compute(opcode, modifiers, each, False)
        for each in halves
    ]
    return None if values[0] is None else fuse(values, 4 if name == "e2m1" else width_of(values[0].dtype))


def ordering_of(modifiers):
    """The `sem` and `scope` of an atomic access. None for any other."""
    sem = [each for each in modifiers if each in ("relaxed", "acquire", "release")]
    scope = [each for each in modifiers if each in ("cta", "gpu", "sys")]
    return sem + scope if len(sem) == 1 and len(scope) == 1 and len(modifiers) == 2 else None


def access(opcode, modifiers, dtype, operands, registers, guard):
    """A store gives True."""
    ordering = ordering_of(modifiers)
    if not ordering and modifiers not in ((), ("volatile",)):
        return None
    place = "".join(operands[1:] if opcode == "ld" else operands[:-1]).replace("[", "").replace("]", "")
    address = sum([read(registers, term, tl.int64) for term in place.split("+")])
    pointer = address.to(tl.pointer_type(dtype))
    if opcode == "ld" and ordering:
        return fill_register(tl.atomic_load(pointer, guard, *ordering))
    if opcode == "ld":
        return fill_register(tl.load(pointer, guard, volatile=modifiers != ()))
    if ordering:
        tl.atomic_store(pointer, read(registers, operands[-1], dtype), guard, *ordering)
    else:
        tl.store(pointer, read(registers, operands[-1], dtype), guard)
    return True


def perform(instruction, operands, registers, guard):
    """The value that one instruction writes to its first operand."""
    opcode, suffixes, words = instruction.split(".")[0], instruction.split(".")[1:], operands[1:]
    types = [each for each in suffixes if each in TYPES + PAIRS]
    modifiers = [each for each in suffixes if each not in types + HARMLESS]
    if not types or any([each in PAIRS for each in types]):
        return compute_pair(opcode, modifiers, types, words, registers) if types else None
    dtype = dtype_named(types[-1])
    if opcode in ("ld", "st"):
        return access(opcode, modifiers, dtype, operands, registers, guard)
    if opcode in ("atom", "red", "shfl"):  # Their outcome depends on which threads hold an element.
        return None
    if opcode == "selp" and len(words) == 3:
        return tl.where(read(registers, words[2], tl.int1), *[read(registers, w, dtype) for w in words[:2]])
    if opcode == "lop3" and len(words) == 4:
        return look_up(*[read(registers, word, dtype) for word in words[:3]], integer_named(words[3]))
    inputs = [read(registers, word, dtype) for word in words]
    if opcode == "cvt":
        return convert(inputs[0], types[0], modifiers) if len(inputs) == 1 else None
    return compute(opcode, modifiers, inputs, "rn" in suffixes)
