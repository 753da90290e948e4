"""Vectors, structs and the JIT policy. Nothing here knows of HMMs."""
