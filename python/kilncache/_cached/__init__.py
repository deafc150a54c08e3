"""`@cached`, and following a function's code."""
