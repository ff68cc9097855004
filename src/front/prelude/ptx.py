"""Inline PTX. Where it can be, it is translated into the language, so that it runs on every device, the CPU
included. Otherwise a GPU is given it as it is.

This file reads the text and keeps the registers, as a list of (name, bits), newest first. ptx_instructions.py
says what each instruction computes."""

import ir
import tl
from ptx_instructions import perform

# What holds the register that a constraint asks for.
REGISTER_TYPES = (
    ("b", tl.int1),
    ("c", tl.float16),
    ("h", tl.float16),
    ("r", tl.uint32),
    ("f", tl.uint32),
    ("l", tl.uint64),
    ("d", tl.uint64),
)


def width_of(dtype):
    return 64 if dtype.is_ptr() else dtype.primitive_bitwidth


def to_bits(x):
    return x.to(tl.get_int_dtype(width_of(x.dtype), False), bitcast=True)


def from_bits(bits, dtype):
    return bits.to(tl.get_int_dtype(width_of(dtype), False)).to(dtype, bitcast=True)


def fuse(parts, width):
    """One register of fields that are each `width` bits wide, the lowest first."""
    whole = tl.get_int_dtype(width * len(parts), False)
    bits = to_bits(parts[0]).to(whole)
    for place in range(1, len(parts)):
        bits = bits | to_bits(parts[place]).to(whole) << place * width
    return bits


def fields(bits, width, count):
    whole = bits.to(tl.get_int_dtype(width * count, False))
    return [whole >> place * width & (1 << width) - 1 if count > 1 else whole for place in range(count)]


def find(pairs, name):
    for each, value in pairs:
        if each == name:
            return value
    return None


def read(registers, word, dtype):
    if isinstance(word, tuple):
        width = width_of(dtype) // len(word)
        parts = [read(registers, each, tl.get_int_dtype(width, False)) for each in word]
        return from_bits(fuse(parts, width), dtype)
    bits = find(registers, word)
    if bits is not None:
        return from_bits(bits, dtype)
    is_number = [word.startswith(first) for first in "- 0 1 2 3 4 5 6 7 8 9".split()]
    assert any(is_number), f"the PTX operand '{word}' has no value on the CPU"
    for prefix, exact in (("0f", tl.float32), ("0F", tl.float32), ("0d", tl.float64), ("0D", tl.float64)):
        if word.startswith(prefix):
            number = from_bits(tl.full((), int(prefix.join(word.split(prefix)[1:]), 16), tl.uint64), exact)
            return number.to(dtype) if dtype.is_floating() else from_bits(to_bits(number), dtype)
    return tl.full((), float(word) if dtype.is_floating() else integer_named(word), dtype)


def integer_named(word):
    word = word.replace("U", "")
    return int(word.replace("0b", ""), 2) if word.startswith("0b") else int(word, 0)


def write(registers, word, bits, guard):
    if isinstance(word, tuple):
        for name, part in zip(word, fields(bits, width_of(bits.dtype) // len(word), len(word))):
            registers = write(registers, name, part, guard)
        return registers
    old = find(registers, word)
    return ((word, bits if guard is None or old is None else tl.where(guard, bits, old)),) + registers


def split_statement(statement):
    """Its words, with each vector operand as a tuple. Braces in front of it only open or close a scope."""
    words, vector = (), None
    for word in statement.replace(",", " ").replace("{", " { ").replace("}", " } ").split():
        if word == "{" and words:
            vector = ()
        elif word == "}" and vector is not None:
            words, vector = words + (vector,), None
        elif vector is not None:
            vector += (word,)
        elif word not in ("{", "}"):
            words += (word,)
    return words


def execute(statement, registers):
    words, guard = split_statement(statement), None
    if not words or words[0].startswith(".reg"):
        return registers
    if words[0].startswith("griddepcontrol."):
        (tl.extra.cuda.gdc_wait if words[0].endswith("wait") else tl.extra.cuda.gdc_launch_dependents)()
        return registers
    if words == ("bar.sync", "0"):
        tl.debug_barrier()
        return registers
    if words[0].startswith("@"):
        guard = read(registers, words[0].replace("@", "").replace("!", ""), tl.int1) ^ ("!" in words[0])
        words = words[1:]
    if words[0].startswith("prefetch."):  # Only a hint.
        return registers
    value = perform(words[0], words[1:], registers, guard) if len(words) > 2 else None
    assert value is not None, (
        f"the PTX instruction '{' '.join(statement.split())}' is not supported on the CPU"
    )
    return write(registers, words[1], to_bits(value), guard) if isinstance(value, tl.tensor) else registers


def deal(x, pack):
    """`pack` blocks, which take the elements of `x` in turn."""
    if pack == 1:
        return (x,)
    even, odd = tl.split(ir.reshape(x, (x.numel // 2, 2)) if x.numel > 1 else tl.join(x, x))
    pairs = zip(deal(even, pack // 2), deal(odd, pack // 2))
    return sum(pairs, ())


def collect(parts, shape):
    """Undoes `deal`."""
    count = tl.full(shape, 0, tl.int1).numel
    if len(parts) == 1 or count == 1:
        return ir.reshape(parts[0], shape)
    half = (count // 2,)
    return ir.reshape(tl.join(collect(parts[::2], half), collect(parts[1::2], half)), shape)


def sharing(dtype, pack):
    """How many elements of this dtype go into one register."""
    return 1 if dtype == tl.int1 else max(1, min(pack, 32 // width_of(dtype)))


def model_of(inputs, pack):
    """A block in the shape that the inputs broadcast to."""
    model = tl.full((), 0, tl.int1)
    for x in inputs:
        model = tl.broadcast(model, x)[0]
    assert pack > 0 and pack & pack - 1 == 0, f"pack must be a power of two, not {pack}"
    assert model.numel % pack == 0 or pack % model.numel == 0, f"shape {model.shape} has no packs of {pack}"
    return model


def translate(text, words, output_types, is_pure):
    registers = [(f"${len(output_types) + place}", word) for place, word in enumerate(words)]
    for statement in " ".join([line.split("//")[0] for line in text.split("\n")]).split(";"):
        registers = execute(statement, registers)
    names = [f"${place}" for place in range(len(output_types))]
    # Text that is there for its effect must still declare an output, but need not write it.
    names = [name if is_pure or find(registers, name) is not None else "0" for name in names]
    return [read(registers, name, dtype) for name, dtype in zip(names, output_types)]


def letters_of(constraints):
    """One for each register: its kind, or the number of the output that an input is tied to."""
    letters = constraints.replace("=", "").replace("&", "").replace(",", " ").split()
    return [each for each in letters if not each.startswith("~")]


def is_tie(letter):
    return any([letter.startswith(digit) for digit in "0 1 2 3 4 5 6 7 8 9".split()])


def register_type(letters, place):
    letter = letters[int(letters[place])] if is_tie(letters[place]) else letters[place]
    dtype = find(REGISTER_TYPES, letter)
    assert dtype is not None, (f"the constraint '{letter}' is not supported", "use b, c, h, r, f, l or d")
    return dtype


def with_ties(text, letters):
    """An output starts with the value of the input that is tied to it."""
    for place, letter in enumerate(letters):
        if is_tie(letter):
            width = width_of(register_type(letters, place))
            text = f"mov.{'pred' if width == 1 else 'b' + str(width)} ${letter}, ${place};\n{text}"
    return text


def pass_through(text, letters, words, output_count, model, is_pure):
    count = output_count + len(words)
    assert len(letters) == count, (
        f"this inline PTX has {count} registers, but {len(letters)} constraints",
        "give one for each register of each output, and then of each input",
    )
    dtypes = [register_type(letters, place) for place in range(count)]
    inputs = [from_bits(word, dtype) for word, dtype in zip(words, dtypes[output_count:])]
    return [to_bits(x) for x in ir.inline_ptx(text, inputs, dtypes[:output_count], model, is_pure)]


def to_words(x, pack):
    parts, count = deal(x, pack), sharing(x.dtype, pack)
    return [fuse(parts[first : first + count], width_of(x.dtype)) for first in range(0, pack, count)]


def word_types(dtype, pack):
    count = sharing(dtype, pack)
    return [tl.get_int_dtype(width_of(dtype) * count, False) for _ in range(0, pack, count)]


def from_words(words, dtype, pack, shape):
    parts = sum([fields(word, width_of(dtype), sharing(dtype, pack)) for word in words], ())
    return collect([from_bits(part, dtype) for part in parts], shape)


def run(text, constraints, inputs, dtypes, pack, is_pure):
    model = model_of(inputs, pack)
    packed = deal(model, pack)[0]
    letters = letters_of(constraints)
    text = with_ties(text, letters)
    words = sum([to_words(tl.broadcast(model, x)[1], pack) for x in inputs], ())
    output_types = sum([word_types(dtype, pack) for dtype in dtypes], ())
    made = ir.translate(translate, text, words, output_types, is_pure)
    if made is None:
        made = pass_through(text, letters, words, len(output_types), packed, is_pure)
    made = [tl.broadcast(packed, word)[1] for word in made]
    outputs = ()
    for dtype in dtypes:
        count = len(word_types(dtype, pack))
        outputs += (from_words(made[:count], dtype, pack, model.shape),)
        made = made[count:]
    return outputs
