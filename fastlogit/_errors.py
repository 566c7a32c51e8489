"""The warnings and errors that fastlogit defines."""

import sys
import warnings
from collections.abc import Callable, Sequence
from traceback import walk_stack
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called fastlogit, however deep the cause was found."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())]
    outermost = max(level for level, module in enumerate(modules, 1) if module.startswith("fastlogit."))
    warnings.warn(message, category, outermost + 1)


class SeparationWarning(ConvergenceWarning):
    """Some combination of unpenalised columns predicts rows perfectly, so no finite coefficients are best."""


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong value or type; scikit-learn raises both kinds at once too."""


class ColumnError(ValueError):
    """A fault in one matrix column, found by a layer that knows only its number."""

    def __init__(self, template: str, column: int | str) -> None:
        super().__init__(template, column)
        self.template, self.column = template, column

    def __str__(self) -> str:
        return self.template.format(column=repr(self.column))

    def renumbered(self, columns: Sequence[Any] | np.ndarray) -> "ColumnError":
        """The same fault, with the column called by its entry in `columns`."""
        if isinstance(self.column, str):
            return self
        name = columns[self.column]
        return ColumnError(self.template, str(name) if isinstance(name, str) else int(name))


class NamingColumns:
    """A context in which a `ColumnError` gets its column's name. `names` is called only then, and may give None."""

    def __init__(self, names: Callable[[], Sequence[Any] | np.ndarray | None]) -> None:
        self.names = names

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ColumnError) and (names := self.names()) is not None:
            raise error.renumbered(names) from None
