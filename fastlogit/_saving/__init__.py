"""Writing and reading a file without pickle, in a format that every later release opens. It knows no estimator."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from typing import Any, BinaryIO

from fastlogit._saving.atomic import replacing
from fastlogit._saving.container import Reader, Refusal, Writer
from fastlogit._saving.pickles import is_public

FromJson = Callable[[Any, Reader], Any]

# What the wrong JSON in the wrong place leads to.
_CONTENT_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def check_savable(model: object) -> None:
    """Exact types only, as a subclass may predict differently from the class that would come back."""
    if not (is_public(type(model)) and hasattr(model, "fit")):
        raise TypeError(
            "save takes fastlogit's LogisticRegression, LogisticRegressionCV or Discretizer, or a Pipeline of these, "
            f"not a {type(model).__module__}.{type(model).__qualname__}. Use pickle for that."
        )


def write(path: str | os.PathLike[str], to_json: Callable[[Writer], Any], from_json: FromJson) -> None:
    path, writer = os.fsdecode(path), Writer()
    document = {"model": to_json(writer)}
    try:
        with replacing(path) as file:
            writer.write(file, document)
            _read(file, from_json)  # an old file never gives way to one that would not load
    except Refusal as refusal:
        raise ValueError(f"The model was not saved: its file could not be loaded, as it {refusal}.") from refusal


def read(path: str | os.PathLike[str], from_json: FromJson) -> Any:
    path = os.fsdecode(path)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
            raise Refusal("is not a fastlogit model: it is a folder, pipe or device")
        with open(path, "rb") as file:
            return _read(file, from_json)
    except Refusal as refusal:
        raise ValueError(f"{path!r} {refusal}.") from refusal.__cause__


def _read(file: BinaryIO, from_json: FromJson) -> Any:
    reader = Reader(file)
    try:
        return from_json(reader.document()["model"], reader)
    except Refusal:
        raise
    except _CONTENT_ERRORS as error:
        raise Refusal(f"is damaged or inconsistent ({type(error).__name__}: {error!s:.300})") from error
