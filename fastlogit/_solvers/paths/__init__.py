"""Fits of one design at a falling sequence of strengths. `unit` is always the penalty at strength 1."""
