"""Saving and loading, in a format without pickle that every later release opens."""

from __future__ import annotations

import os
import stat
from typing import Any, BinaryIO

from fastlogit._saving.atomic import replacing
from fastlogit._saving.container import Reader, Refusal, Writer
from fastlogit._saving.models import model_from_json, model_to_json

__all__ = ["load", "save"]

# What the wrong JSON in the wrong place leads to.
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens, in this and every later release.

    The file appears whole or not at all: if this raises an error, an older file at `path` is as it was.

    Parameters
    ----------
    model : LogisticRegression, LogisticRegressionCV, Discretizer, or a Pipeline of these
        It must be fitted.
    path : str or path-like
        Exactly this path is written; no suffix is added.

    Raises
    ------
    TypeError
        If a step, label or parameter is of a type that only pickle could save.
    PermissionError
        If the file at `path` is read-only.

    Examples
    --------
    >>> import tempfile
    >>> import fastlogit
    >>> model = fastlogit.LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastlogit.save(model, f"{folder}/churn.fastlogit")
    ...     fastlogit.load(f"{folder}/churn.fastlogit").predict([[2.0]]).tolist()
    ['yes']
    """
    path, writer = os.fsdecode(path), Writer()
    document = {"model": model_to_json(model, writer)}
    try:
        with replacing(path) as file:
            writer.write(file, document)
            _read(file)  # an old file never gives way to one that would not load
    except Refusal as refusal:
        raise ValueError(f"The model was not saved: its file could not be loaded, as it {refusal}.") from refusal


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    LogisticRegression, LogisticRegressionCV, Discretizer or Pipeline
        With the same parameters, attributes and predictions as the one saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a fastlogit model, from a newer release, or past a size limit.

    Examples
    --------
    >>> import tempfile
    >>> import fastlogit
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastlogit.LogisticRegression(C=3).fit([[0.0], [1.0]], [0, 1]).save(f"{folder}/model")
    ...     fastlogit.load(f"{folder}/model")
    LogisticRegression(C=3)
    """
    path = os.fsdecode(path)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
            raise Refusal("is not a fastlogit model: it is a folder, pipe or device")
        with open(path, "rb") as file:
            return _read(file)
    except Refusal as refusal:
        raise ValueError(f"{path!r} {refusal}.") from refusal.__cause__


def _read(file: BinaryIO) -> Any:
    reader = Reader(file)
    try:
        return model_from_json(reader.document()["model"], reader)
    except Refusal:
        raise
    except _CONTENT_ERRORS as error:
        raise Refusal(f"is damaged or inconsistent ({type(error).__name__}: {error!s:.300})") from error
