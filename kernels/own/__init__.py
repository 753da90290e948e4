"""Stages for a job in which each sequence brings its own chain, as log-weights of any size.

An `open` stage loads the chains of a tile from `inputs.own`. The recursions need weights of at most
1, so each set of weights is divided by its largest, and `tile.log_scale` begins with what was taken
out. Such a job is never cut, so a piece is a whole sequence and has that sequence's number.
"""
