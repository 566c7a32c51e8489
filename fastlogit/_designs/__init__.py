"""Designs: the data as the solvers see it, whatever its storage and wherever it lies."""
