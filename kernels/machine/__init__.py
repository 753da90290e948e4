"""Vectors, arrays, structs and the JIT policy. Nothing here is specific to HMMs."""
