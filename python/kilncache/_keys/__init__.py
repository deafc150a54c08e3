"""From Python objects to keys."""
