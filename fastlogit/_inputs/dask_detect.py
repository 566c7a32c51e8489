"""Recognises Dask collections without importing Dask."""


def is_dask(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")
