"""Running long sequences in parallel, by cutting them into pieces. Begin with solve.py."""
