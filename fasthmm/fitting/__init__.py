"""Fitting: accelerated Baum-Welch, the search for starting values, and uncertainty."""
