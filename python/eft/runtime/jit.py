"""`@jit`, and the kernels that it compiles. Launching is the binding's `run`; this is what surrounds it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import textwrap
import weakref
from collections import deque, namedtuple
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, Generic, NoReturn, TypeVar

from .. import _core, knobs, language
from ..language.core import constexpr, dtype, pointer_type
from . import arrays, constants, driver, glue, retention, source
from ._async_compile import active_mode
from .dependencies import Dependencies, source_edits
from .dispatch import TritonDispatch, compute_cache_key, find_paths_if, get_iterable_path
from .memory import TensorWrapper, reinterpret
from .preloading import read_specialization_data, serialize_specialization_data

__all__ = [
    "CompiledKernel",
    "ConstexprFunction",
    "JITFunction",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "TensorWrapper",
    "compute_cache_key",
    "constexpr_function",
    "find_paths_if",
    "get_iterable_path",
    "jit",
    "reinterpret",
    "serialize_specialization_data",
]

T = TypeVar("T")

_PYTHON_TYPES = {"int": "i32", "float": "fp32", "bool": "i1"}
_SHELVED_KERNELS = 16
_ANNOUNCED_OPTIONS = "num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "launch_cooperative_grid"

# For `warmup` in `run`: nothing is assembled until it is needed. The binding knows this very object.
ONLY_LOWER = sys.intern("lower")


class KernelInterface(Generic[T]):
    """What can be launched as `kernel[grid](*args, **kwargs)`, which comes to a call of `run`."""

    run: Callable[..., Any]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return _core.Launcher(self, grid)

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compiles without launching. A dtype of torch may stand in for a tensor."""
        run = functools.partial(self.run, *map(MockTensor.wrap_dtype, args), grid=grid, **kwargs)
        mode = active_mode.get()
        if mode and isinstance(self, JITFunction):
            return mode._submit(lambda: run(warmup=ONLY_LOWER))
        return run(warmup=True)


class MockTensor:
    """An aligned array of `dtype` with no memory, on whichever device the launch is for."""

    def __init__(self, dtype: Any, shape: Iterable[int] = (1,)) -> None:
        self.dtype, self.shape = dtype, list(shape)
        self._eft_memory = arrays.Memory(0, dtype, arrays.ANY_DEVICE)

    @staticmethod
    def wrap_dtype(value: Any) -> Any:
        is_torch_dtype = (type(value).__module__, type(value).__name__) == ("torch", "dtype")
        return MockTensor(value) if is_torch_dtype else value

    @staticmethod
    def data_ptr() -> int:
        return 0


class KernelParam:
    """One parameter of a jit function. `annotation_type` is a name such as "i64" or "*fp16", or is empty."""

    def __init__(self, num: int, param: inspect.Parameter, unspecialized: bool, unaligned: bool) -> None:
        self.num, self.name, self.default = num, param.name, param.default
        self.has_default = param.default is not param.empty
        self.do_not_specialize, self.do_not_specialize_on_alignment = unspecialized, unaligned
        given = param.annotation
        self.annotation = "" if given is param.empty else getattr(given, "__name__", str(given))
        self.is_constexpr = "constexpr" in self.annotation or "constexpr" in str(given)
        self.is_constexpr |= param.kind is param.VAR_KEYWORD
        self.annotation_type = given.name if isinstance(given, dtype) else _type_named(self.annotation)

    def _declaration(self) -> tuple[Any, ...]:
        facts = not self.do_not_specialize, not self.do_not_specialize_on_alignment
        default = (self.default,) if self.has_default else ()
        return self.name, self.is_constexpr, *facts, self.annotation_type, *default


def _type_named(annotation: str) -> str:
    """Under `from __future__ import annotations`, an annotation is only its text."""
    pointer = re.fullmatch(rf"(?:\w+\.)*{pointer_type.__name__}\((.*)\)|\*(.*)", annotation)
    if pointer:
        pointee = _type_named(pointer[1] or pointer[2])
        return pointee and f"*{pointee}"
    name = _PYTHON_TYPES.get(annotation) or annotation.rpartition(".")[2]
    return name if _core.dtype_number(name) >= 0 else ""


def _read_source(fn: Callable[..., Any]) -> tuple[list[str], int, int]:
    """The function's lines, the number of the first, and how many come before its `def`."""
    lines, first = source.read_source(fn)
    for index, line in enumerate(lines):
        if re.match(r"\s*def\s", line):
            return lines, first, index
    raise ValueError(f"@jit needs a function made by `def`, and {fn.__name__} is not one")


def _compile_hooks() -> list[Callable[..., Any]]:
    return [hook for hook in (knobs.runtime.jit_cache_hook, knobs.runtime.jit_post_compile_hook) if hook]


class JITFunction(_core.FunctionStage, KernelInterface[T], TritonDispatch):
    """A function in the kernel language. It is compiled at launch, once for each kind of arguments."""

    _is_exported = False  # Others launch its code, so they must be told the warps that it really has.

    def __init__(
        self,
        fn: Any,
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        self.fn = inspect.unwrap(fn)
        if not inspect.isfunction(self.fn):
            raise TypeError(f"@jit decorates a function, not {fn!r}; @autotune and @heuristics go above it")
        for name in ("__doc__", "__name__", "__qualname__", "__module__", "__globals__"):
            setattr(self, name, getattr(self.fn, name))
        self.raw_src, self.starting_line_number, skipped = _read_source(self.fn)
        self._src = textwrap.dedent("".join(self.raw_src[skipped:]))
        # Errors are placed by these. Libraries that write a variant of a kernel point them at the original.
        self.file_name = self.fn.__code__.co_filename
        self.def_file_line_number = self.starting_line_number + skipped
        self.def_file_col_number = self.raw_src[skipped].index("def") + 1

        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.version, self.debug, self.noinline = version, debug, noinline
        self.launch_metadata, self._repr = launch_metadata, repr
        self.signature = inspect.signature(self.fn)
        self.params = [
            self._describe(*numbered) for numbered in enumerate(self.signature.parameters.values())
        ]
        self.arg_names = [param.name for param in self.params]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]
        self._declare([param._declaration() for param in self.params])

    def _declare(self, declarations: list[tuple[Any, ...]], **preparation: int) -> None:
        """Makes what no two functions may share."""
        _core.FunctionStage.__init__(self, *declarations, **preparation)
        self.pre_run_hooks = []
        self._retention = retention.Retention(self._compiled)
        self._latest: CompiledKernel | None = None
        # Stale kernels, in case what they were compiled from changes back.
        self._shelf: deque[CompiledKernel] = deque(maxlen=_SHELVED_KERNELS)
        self._tuners: list[weakref.ref[Any]] = []

    def _describe(self, index: int, parameter: inspect.Parameter) -> KernelParam:
        lists = self.do_not_specialize, self.do_not_specialize_on_alignment
        return KernelParam(
            index, parameter, *(index in chosen or parameter.name in chosen for chosen in lists)
        )

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__qualname__})"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.fn.__name__
        raise RuntimeError(
            f"{name} is a kernel, which only a kernel can call; launch it as {name}[grid](...)"
        )

    def __deepcopy__(self, memo: Any) -> JITFunction[T]:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_function, (self.fn.__module__, self.fn.__qualname__)

    @property
    def src(self) -> str:
        return self._src

    @src.setter
    def src(self, text: str) -> None:
        self._unsafe_update_src(text)

    @property
    def cache_key(self) -> str:
        """Differs between functions whose own sources differ. eft's caches do not use it."""
        import hashlib

        return hashlib.sha256(f"{self.def_file_line_number}\n{self._src}".encode()).hexdigest()

    def repr(self, specialization: Any = None) -> str:
        return self._repr(specialization) if self._repr else self.fn.__name__

    def get_capture_scope(self) -> dict[str, Any]:
        """The globals and the closure."""
        return {**self.fn.__globals__, **inspect.getclosurevars(self.fn).nonlocals}

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        """`hook` is called with the arguments of each launch, before it."""
        self.pre_run_hooks.append(hook)

    def preload(self, specialization_data: str) -> Any:
        """Compiles the kernel of which `jit_post_compile_hook` was told, perhaps in another process."""
        return self.warmup(**read_specialization_data(self.fn.__qualname__, specialization_data))

    def _unsafe_update_src(self, text: str) -> None:
        self._src = text
        source_edits.count += 1

    def _run_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        del kwargs["grid"], kwargs["warmup"]
        kwargs.pop("_kernel", None)
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)

    # The binding calls these three: before a compile, after it, and when one of a kernel's watches fails.

    def _new_kernel(self, bound: dict[str, Any]) -> CompiledKernel:
        latest = self._latest
        if latest and not latest._is_current():  # A global that has changed raises here.
            self._latest = None
        kernel = CompiledKernel(
            self, {param.name: bound[param.name] for param in self.params if param.is_constexpr}
        )
        if _compile_hooks():
            kernel._arguments = {name: bound[name] for name in self.arg_names}
        return kernel

    def _keep(self, kernel: CompiledKernel, device: int) -> CompiledKernel:
        kernel._watches = kernel._dependencies.finish()
        kept: CompiledKernel = self._compiled.setdefault(kernel._key, kernel)  # Another thread's, perhaps.
        if kept is kernel:
            self._latest = kernel
            self._retention.admit(kernel._key, device == driver.CPU)
            self._release_objects()
            self._announce(kernel, device)
        return kept

    def _announce(self, kernel: CompiledKernel, device: int) -> None:
        arguments = vars(kernel).pop("_arguments", {})
        for hook in _compile_hooks():
            name = self.fn.__qualname__
            identity = kernel._identity()
            options = {key: identity[key] for key in _ANNOUNCED_OPTIONS}
            data = serialize_specialization_data(name, arguments, options)
            details = {"key": kernel.hash, "device": device, "constants": kernel.src.constants, **options}
            hook(
                key=kernel.hash,
                repr=f"{name}[{', '.join(f'{key}={value}' for key, value in options.items())}]",
                fn=SimpleNamespace(module=self.fn.__module__, name=name, jit_function=self),
                compile={**details, "specialization_data": data},
                is_manual_warmup=False,
                already_compiled=False,
            )

    def _review(self, kernel: CompiledKernel) -> CompiledKernel | None:
        """A kernel with the same key that is not stale, if there is one."""
        if kernel._renew_watches():
            return kernel
        self._compiled.pop(kernel._key, None)
        shelved = self._shelf.copy()
        if kernel not in shelved:
            self._shelf.append(kernel)
        for other in shelved:
            if other._key == kernel._key and other._is_current(may_raise=False):
                self._compiled[other._key] = other
                return other
        for reference in self._tuners:
            tuner = reference()
            if tuner is not None:
                tuner._forget_winners()
        return None

    def _add_tuner(self, tuner: Any) -> None:
        self._tuners = [*(known for known in self._tuners if known() is not None), weakref.ref(tuner)]

    def _release_objects(self) -> None:
        """Lets go of the constants that only dropped kernels were compiled for."""
        if len(self._objects) > 2 * len(self._compiled) + retention.NEWCOMERS:
            kernels = self._compiled.copy().values()
            used = {id(value) for kernel in kernels for value in kernel._dependencies.objects}
            known = self._objects.copy().values()
            constants.keep_only(self._objects, [value for value in known if id(value) in used])


class _MetaFunction(JITFunction[T]):
    """Triton 1.0's form: a last parameter `**META` takes the keywords that name no other, as constexprs."""

    def run(self, *args: Any, grid: Any, warmup: Any, **kwargs: Any) -> Any:
        *declared, name = self.arg_names
        meta = {key: kwargs[key] for key in sorted(kwargs) if key not in (*declared, "stream")}
        kept = {key: value for key, value in kwargs.items() if key not in meta or key in _META_OPTIONS}
        kept[name] = _meta_type(*meta)(*meta.values())
        flattened = (lambda bound: grid({**meta, **bound})) if callable(grid) else grid
        return super().run(*args, grid=flattened, warmup=warmup, **kept)


_META_OPTIONS = "num_warps", "num_stages", "maxnreg", "num_cpu_threads", "launch_cooperative_grid"


@functools.cache
def _meta_type(*names: str) -> Any:
    return namedtuple("META", names)


def _find_function(module: str, qualified_name: str) -> Any:
    from importlib import import_module

    found = functools.reduce(getattr, qualified_name.split("."), import_module(module))
    while isinstance(found, KernelInterface) and not isinstance(found, JITFunction):
        found = vars(found)["fn"]
    return found


class LazyDict:
    """What launch hooks are given. A kernel's own `launch_metadata` runs only if a hook calls `get`."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.extras: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def add(self, func: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.extras.append((func, args))

    def get(self) -> dict[str, Any]:
        while self.extras:
            func, args = self.extras.pop(0)
            self.data.update(func(*args))
        return self.data


def describe_launch(
    kernel: Any, fn: JITFunction[Any], grid: Any, stream: Any, args: tuple[Any, ...]
) -> LazyDict:
    description = LazyDict({"name": kernel.name, "function": kernel.function, "stream": stream})
    if fn.launch_metadata:
        description.add(fn.launch_metadata, (grid, kernel.metadata, dict(zip(fn.arg_names, args))))
    return description


class CompiledKernel(_core.Kernel):
    """One specialisation of a jit function, as a launch or `warmup` returns it."""

    function = module = 0  # Triton's handles, which callers only pass back to `run`.
    packed_metadata = ()
    num_ctas, cluster_dims = 1, (1, 1, 1)
    _arguments: dict[str, Any]  # Of the launch that it is being compiled for, until a hook has been told.

    def __init__(self, function: JITFunction[Any], constexprs: dict[str, Any]) -> None:
        self._function, self._constants = function, constexprs
        self._dependencies = Dependencies()

    def _renew_watches(self, may_raise: bool = True) -> bool:
        """False if the kernel is stale."""
        watches = self._dependencies.review(self._function, may_raise)
        if watches is not None:
            self._watches = watches
        return watches is not None

    def _is_current(self, may_raise: bool = True) -> bool:
        return self._watches_hold() or self._renew_watches(may_raise)

    def _refuse_if_stale(self) -> None:
        if not self._renew_watches():
            raise RuntimeError(
                f"something that this kernel of {self._function!r} was compiled from has changed; "
                "launch the function itself to compile it again"
            )

    @functools.cached_property
    def _facts(self) -> SimpleNamespace:
        return SimpleNamespace(**self._identity(), **self._load())

    def _init_handles(self) -> None:
        self._load()

    @property
    def name(self) -> str:
        return str(self._identity()["name"])

    @property
    def hash(self) -> str:
        """A digest of everything that the generated code depends on."""
        return str(self._identity()["hash"])

    # Programs divide a device's registers and shared memory by `n_regs` and `shared`, so neither is ever 0.
    @property
    def n_regs(self) -> int:
        return int(self._facts.registers or 1)

    @property
    def n_spills(self) -> int:
        return int(self._facts.local_bytes // 4)

    @property
    def metadata(self) -> SimpleNamespace:
        facts = self._facts
        return SimpleNamespace(
            name=facts.name,
            hash=facts.hash,
            device=glue.device_name(facts.device),
            target=driver.GPUTarget("cpu" if facts.device == driver.CPU else "cuda", facts.arch, 32),
            shared=facts.shared or 1,
            num_warps=facts.threads // 32
            if self._function._is_exported and facts.threads
            else facts.num_warps,
            num_stages=facts.num_stages,
            num_ctas=self.num_ctas,
            cluster_dims=self.cluster_dims,
            maxnreg=facts.maxnreg or None,
            launch_cooperative_grid=facts.launch_cooperative_grid,
            from_disk=facts.is_from_disk,
        )

    @property
    def asm(self) -> dict[str, Any]:
        """The tile IR under "ir" and, for a GPU, "ptx" and "cubin"."""
        return {stage: code for stage in ("ir", "ptx", "cubin") if (code := getattr(self._facts, stage))}

    @property
    def src(self) -> SimpleNamespace:
        fn = self._function
        constants = {(fn.arg_names.index(name),): value for name, value in self._constants.items()}
        return SimpleNamespace(fn=fn, name=fn.fn.__name__, constants=constants)

    def launch_metadata(self, grid: Any, stream: Any, *args: Any) -> LazyDict:
        return describe_launch(self, self._function, grid, stream, args)

    def run(self, *arguments: Any) -> None:
        """Triton's launcher, which libraries call to spare themselves its slow dispatch."""
        *grid, stream, _, _, metadata, enter_hook, exit_hook = arguments[:9]
        if enter_hook:
            enter_hook(metadata)
        self[grid](*arguments[9:], stream=stream)
        if exit_hook:
            exit_hook(metadata)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        """Launches this very kernel. Takes every argument by position, or all but the constexprs."""
        function = self._function

        def launch(*args: Any, stream: int | None = None) -> Any:
            if len(args) == len(function.params) - len(self._constants):
                given = iter(args)
                args = tuple(
                    self._constants[p.name] if p.is_constexpr else next(given) for p in function.params
                )
            return _core.FunctionStage.run(function, *args, grid=grid, stream=stream, _kernel=self)

        return launch


def jit(fn: Callable[..., Any] | str | None = None, **options: Any) -> Any:
    """Makes a function a kernel, or a helper that kernels call. The options are those of `JITFunction`.

    `fn` may be text, which is run with the caller's globals and `tl`. Its last `def` is the kernel.
    """
    if fn is None:
        return functools.partial(jit, **options)
    if isinstance(fn, str):
        fn = source.run_text(fn, {"tl": language, **sys._getframe(1).f_globals})
        if isinstance(fn, KernelInterface):
            return fn
    takes_meta = inspect.isfunction(fn) and inspect.unwrap(fn).__code__.co_flags & inspect.CO_VARKEYWORDS
    return (_MetaFunction if takes_meta else JITFunction)(fn, **options)


class ConstexprFunction:
    """An ordinary Python function that kernels may call, on constants, while they are compiled."""

    _eft_calls_fn = True  # So it reads only what `fn` does.

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn

    @property
    def src(self) -> str:
        lines, _, skipped = _read_source(self.fn)
        return textwrap.dedent("".join(lines[skipped:]))

    @functools.cached_property
    def _eft_interpreted(self) -> JITFunction[Any]:
        """For the compiler to run where Python cannot, since an argument is a run-time value."""
        function = JITFunction[Any](self.fn)
        function._src = f"@constexpr_function\n{function._src}"
        function.def_file_line_number -= 1
        return function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else ConstexprFunction(self.fn.__get__(instance, owner))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        plain = {name: constexpr(value).value for name, value in kwargs.items()}
        return self.fn(*(constexpr(value).value for value in args), **plain)


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    return ConstexprFunction(fn)
