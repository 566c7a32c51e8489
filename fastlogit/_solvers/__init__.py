"""Minimisers of a design's loss plus a penalty. `solve.solve` chooses among them."""
