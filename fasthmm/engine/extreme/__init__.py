"""Extended precision, for sequences whose logarithms outgrow float64. See docs/numerics.md."""
