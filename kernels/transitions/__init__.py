"""Kernels for the kinds of transitions. See protocol.py for those that vary by step."""
