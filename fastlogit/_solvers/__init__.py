"""Minimisers of a design's loss plus a penalty. `solve` is the way in, and `routes` chooses the method."""
