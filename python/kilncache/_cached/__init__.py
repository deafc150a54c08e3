"""`@cached`, following a function's code, and recording what its builds read."""
