"""The part of the language that also has a meaning on the host: types and compile-time constants.

The compiler knows an object of the language by its `__eft_library__`, whatever name a program gave it.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator
from typing import Any


class constexpr:
    """As an annotation, marks a parameter known at compile time. As a wrapper, holds such a value."""

    __eft_library__ = "tl.constexpr"

    def __init__(self, value: Any) -> None:
        self.value: Any = _unwrap_if_constexpr(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __getitem__(self, index: Any) -> Any:
        return self.value[_unwrap_if_constexpr(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def _unwrap_if_constexpr(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value


def _give_constexpr_operators() -> None:
    def define(name: str, apply: Callable[..., Any], order: int = 1) -> None:
        def method(*operands: Any) -> constexpr:
            return constexpr(apply(*map(_unwrap_if_constexpr, operands[::order])))

        setattr(constexpr, f"__{name}__", method)

    for name in ("neg", "pos", "invert", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
        define(name, getattr(operator, name))
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "lshift",
        "rshift",
        "and",
        "or",
        "xor",
    ):
        define(name, getattr(operator, f"__{name}__"))
        define(f"r{name}", getattr(operator, f"__{name}__"), order=-1)


_give_constexpr_operators()
CONSTEXPR_0 = constexpr(0)

# The bits of each float's exponent and mantissa, and the exponent's bias. Kernels cannot use AMD's
# fp8e4b8 and fp8e5b16, but libraries name them in tables that they build on import.
_FLOAT_FORMATS = {
    "fp8e4nv": (4, 3, 7),
    "fp8e4b8": (4, 3, 8),
    "fp8e4b15": (4, 3, 15),
    "fp8e5": (5, 2, 15),
    "fp8e5b16": (5, 2, 16),
    "fp16": (5, 10, 15),
    "bf16": (8, 7, 127),
    "fp32": (8, 23, 127),
    "fp64": (11, 52, 1023),
}


class dtype:
    """The type of a number. `name` is Triton's, as "int32" or "fp16"; a signature's "i32" is taken too.

    Beside the methods below there is a test for each type: `is_int32()`, `is_bf16()` and so on.
    """

    __eft_library__ = "tl.dtype"

    SINT_TYPES = ("int8", "int16", "int32", "int64")
    UINT_TYPES = ("int1", "uint8", "uint16", "uint32", "uint64")
    FP_TYPES = tuple(_FLOAT_FORMATS)
    STANDARD_FP_TYPES = ("fp16", "bf16", "fp32", "fp64")

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    def __init__(self, name: str) -> None:
        short = _unwrap_if_constexpr(name).replace("uint", "u").replace("int", "i")
        self.name: str = {"i": "int", "u": "uint"}.get(short[:1], short[:1]) + short[1:]
        if self.is_floating():
            exponent_bits, self.fp_mantissa_width, self.exponent_bias = _FLOAT_FORMATS[self.name]
            self.primitive_bitwidth = 1 + exponent_bits + self.fp_mantissa_width
        elif self.is_int():
            self.primitive_bitwidth = self.int_bitwidth = int(short[1:])
            self.int_signedness = self.SIGNEDNESS.SIGNED if self.is_int_signed() else self.SIGNEDNESS.UNSIGNED
        else:
            known = ", ".join(self.SINT_TYPES + self.UINT_TYPES + self.FP_TYPES)
            raise ValueError(f"there is no dtype {name!r}; use one of {known}")
        self.itemsize = self.primitive_bitwidth // 8

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}"

    def __eq__(self, other: object) -> bool:
        other = _unwrap_if_constexpr(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def codegen_name(self) -> str:
        """The name that the language has for it, such as "bfloat16"."""
        return str(self).replace("bf", "bfp").replace("fp", "float")

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    @property
    def scalar(self) -> dtype:
        return self

    @staticmethod
    def is_dtype(name: str) -> bool:
        return name in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES

    def is_floating(self) -> bool:
        return self.name in self.FP_TYPES

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_int_signed(self) -> bool:
        return str(self) in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return str(self) in self.UINT_TYPES

    def is_int(self) -> bool:
        return self.is_int_signed() or self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    def kind(self) -> dtype.KIND:
        if self.is_floating():
            return self.KIND.FLOATING
        return self.KIND.BOOLEAN if self.is_bool() else self.KIND.INTEGRAL

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -self.get_int_max_value() - 1 if self.is_int_signed() else 0


for _name in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES:
    setattr(dtype, f"is_{_name}", lambda self, name=_name: str(self) == name)


class pointer_type(dtype):
    """The type of a pointer to `element_ty`."""

    __eft_library__ = "tl.pointer_type"

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty: dtype = _unwrap_if_constexpr(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise TypeError(f"a pointer points to a dtype such as tl.float32, not to {element_ty!r}")
        self.address_space = address_space
        self.const = const
        self.name = f"*{self.element_ty.name}"

    def __str__(self) -> str:
        return f"pointer<{self.element_ty}>"

    __repr__ = __str__

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const


int1 = dtype("int1")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8e4nv = dtype("fp8e4nv")
float8e4b8 = dtype("fp8e4b8")
float8e4b15 = dtype("fp8e4b15")
float8e5 = dtype("fp8e5")
float8e5b16 = dtype("fp8e5b16")
float16 = dtype("fp16")
bfloat16 = dtype("bf16")
float32 = dtype("fp32")
float64 = dtype("fp64")
pi32_t = pointer_type(int32)

TRITON_MAX_TENSOR_NUMEL = 1 << 20


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return dtype(f"{'i' if signed or bitwidth == 1 else 'u'}{int(bitwidth)}")


get_int_dtype.__eft_library__ = "tl.core.get_int_dtype"  # type: ignore[attr-defined]


class PropagateNan(enum.Enum):
    """Whether `minimum`, `maximum` and `clamp` give NaN when one operand is NaN."""

    NONE = 0
    ALL = 1

    @property
    def __eft_library__(self) -> str:
        return f"tl.PropagateNan.{self.name}"


class const:
    """As an annotation, marks a pointer that a kernel only reads through."""

    __eft_library__ = "tl.const"


class tensor:
    """A scalar or tile inside a kernel. On the host it serves only in annotations."""

    __eft_library__ = "tl.tensor"


class tensor_descriptor:
    """A tiled view of global memory inside a kernel. The host's is `tools.tensor_descriptor`."""

    __eft_library__ = "tl.tensor_descriptor"


class constexpr_type:
    """The type of a constexpr. Only code for Triton's own compiler meets one."""

    __eft_library__ = "tl.constexpr_type"

    def __init__(self, value: Any) -> None:
        self.value = value


class void:
    __eft_library__ = "tl.void"


def must_use_result(x: Any, s: Any = True) -> Any:
    """Takes a function, or a message and then a function. In eft, dropping the result is no error."""
    return must_use_result if isinstance(x, str) else x


def builtin(fn: Any) -> Any:
    """Libraries define such functions as they are imported. It is an error only for a kernel to use one."""
    fn.__eft_library__ = f"{fn.__name__}, which is written against Triton's IR builder,"
    return fn


extern = builtin
