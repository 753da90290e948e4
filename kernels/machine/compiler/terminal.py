"""Whether a person is likely to see what is written to stderr."""

import sys


def is_watched() -> bool:
    """Whether stderr is a terminal or a notebook."""
    if "ipykernel" in sys.modules:
        return True
    try:
        return bool(sys.stderr.isatty())
    # A host program may have closed stderr, or replaced it by None or by an object with only
    # `write`.
    except (AttributeError, ValueError):
        return False
