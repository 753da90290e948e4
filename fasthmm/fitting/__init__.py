"""Baum-Welch: one loop, over any source that can turn a model into summed statistics."""
