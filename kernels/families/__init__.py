"""Densities and sufficient statistics, one file for each family. See `protocol`."""
