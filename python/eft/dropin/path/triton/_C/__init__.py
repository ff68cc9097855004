"""Of Triton's native library, only what its tutorials compare themselves with."""
