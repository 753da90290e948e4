"""The HMM recursions, one algorithm in each file, written once for every semiring and layout."""
