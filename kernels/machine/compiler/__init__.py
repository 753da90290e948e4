"""The implementation of `jit`: compiling kernels to machine code, and caching that code."""
