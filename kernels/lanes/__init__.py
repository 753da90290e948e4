"""Stages that give each lane of a tile a model of its own.

The recursions are those of a chain that varies, with one matrix that serves every step. The
families' kernels take one table at a time, so they get each piece alone, with consecutive steps
side by side, and their results are transposed into the piece's lane.

A lane's results are bit for bit the same whatever the other lanes hold.
"""
