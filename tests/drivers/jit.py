"""A driver's JIT library, which needs no GPU.

As a program, `jit.py LIBRARY ...` is an EFT_PTXAS for the simulator: it fails where the library does, and
otherwise writes the PTX itself, since that is what the simulator loads.
"""

import ctypes
import sys


class RefusedError(Exception):
    """Carries the assembler's log."""


class Jit:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))

    def _call(self, name, *arguments):
        return getattr(self._library, f"nvPTXCompiler{name}")(*arguments)

    def _read(self, compiler, output):
        size = ctypes.c_size_t()
        self._call(f"Get{output}Size", compiler, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        self._call(f"Get{output}", compiler, buffer)
        return buffer.raw[: size.value]

    def release(self):
        """Such as "12.2". The libraries before R460 do not say."""
        major, minor = ctypes.c_uint(), ctypes.c_uint()
        self._call("GetVersion", ctypes.byref(major), ctypes.byref(minor))
        return f"{major.value}.{minor.value}" if major.value > 1 else "unknown"

    def assemble(self, ptx, architecture):
        compiler = ctypes.c_void_p()
        if self._call("Create", ctypes.byref(compiler), ctypes.c_size_t(len(ptx)), ptx):
            raise RefusedError("there is no PTX")
        try:
            options = (ctypes.c_char_p * 1)(f"--gpu-name={architecture}".encode())
            if self._call("Compile", compiler, len(options), options):
                raise RefusedError(self._read(compiler, "ErrorLog").decode(errors="replace"))
            return self._read(compiler, "CompiledProgram")
        finally:
            self._call("Destroy", ctypes.byref(compiler))

    def knows(self, architecture):
        try:
            self.assemble(b".version 6.0\n.target sm_50\n.address_size 64\n.entry k() { ret; }", architecture)
        except RefusedError:
            return False
        return True


def main(library, *words):
    jit = Jit(library)
    if words == ("--version",):
        print(f"Cuda compilation tools, release {jit.release()}")
        return
    _, architecture, _, output, source = words
    with open(source, "rb") as file:
        ptx = file.read()
    try:
        jit.assemble(ptx, architecture)
    except RefusedError as error:
        sys.exit(str(error))
    with open(output, "wb") as file:
        file.write(ptx + b"\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
