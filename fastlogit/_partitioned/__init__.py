"""Data in parts, from a stream or from Dask: its design, and the start that suits it."""
