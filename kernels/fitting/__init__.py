"""The optimiser, which is a state machine, and the compiled loop that drives it."""
