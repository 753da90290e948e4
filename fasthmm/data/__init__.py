"""Checks the data that users pass, and packs it into one table. It imports no model code."""
