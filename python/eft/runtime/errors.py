"""What compiling and launching raise, besides TypeError and ValueError for a call that is wrong."""


class EftError(RuntimeError):
    """The base of the errors below."""


class CompilationError(EftError):
    """The kernel is wrong or unsupported. The message has the file, the line and what to try."""

    @property
    def error_message(self) -> str:
        return str(self)


class CompileTimeAssertionFailure(CompilationError):
    """A `tl.static_assert` failed. The autotuner skips a config that raises this or one of the next two."""


class OutOfResources(EftError):
    """The kernel needs more shared memory, registers or threads than the device has."""


class PTXASError(EftError):
    """The driver refused to assemble the kernel."""


class DeviceError(EftError):
    """There is no such device, or its driver failed."""


class KernelFault(EftError):
    """A running kernel did something illegal, such as an access out of bounds."""


class OutOfMemory(EftError, MemoryError):
    """The host or the device is out of memory."""


class AutotunerError(EftError):
    """Never raised: a tuner that finds no config raises what its configs did. Programs import it."""


class InterpreterError(EftError):
    """Never raised, since eft has no interpreter. Programs import it."""
