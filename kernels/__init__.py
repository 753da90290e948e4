"""Compiled code only: arrays in, arrays and status codes out. See docs/architecture.md."""
