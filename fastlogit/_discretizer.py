"""The transformer from numeric to categorical columns."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pyarrow_table
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_array, check_is_fitted

from fastlogit._frames.array_frame import ArrayFrame, BinnedArray
from fastlogit._frames.bins import MAX_BINS, Bins, Categories, cross, given_edges, quantile_edges, uniform_edges
from fastlogit._frames.column import learn_levels
from fastlogit._frames.detect import frame_class, is_frame, open_frame
from fastlogit._frames.frame import Coded, Frame, Kind
from fastlogit._frames.names import Names, all_strings, check_unique, match_columns
from fastlogit._frames.plan import MOST_CROSSED, Plan, column_labels, is_cross
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._saving import pickles
from fastlogit._saving.discretizer import plan_from_state, plan_to_state

_STRATEGIES = {"quantile": quantile_edges, "uniform": uniform_edges}


class Discretizer(TransformerMixin, BaseEstimator):
    """Turn numeric columns into categorical ones, with a level for each interval.

    Before a logistic regression, this gives each column a step function in place of a slope, so the model can bend
    and an outlier counts no more than any other value in its bin. Intervals are closed on the left, the outer two
    are unbounded, and missing values have a bin of their own. Other columns pass through unchanged.

    Parameters
    ----------
    n_bins : int or dict, default=10
        The most bins for each numeric column, from 2 to 10,000; ties can leave fewer. A dict maps columns (names or
        positions) to counts, and leaves numeric the columns that neither it nor `edges` lists.
    strategy : {"quantile", "uniform"}, default="quantile"
        Bins with equally many rows, or of equal width.
    edges : dict, default=None
        Maps columns to increasing cut points, which are used in place of `n_bins` and `strategy`.
    crosses : list of tuples, default=None
        For each tuple of 2 to 8 binned, categorical or boolean columns, append a column ``"a:b"`` with a level for
        each combination of theirs.

    Attributes
    ----------
    edges_ : dict of str to ndarray
        The cut points of each binned column.
    n_features_in_ : int
        The number of columns seen in fit.
    feature_names_in_ : ndarray of str
        Their names, if all are strings.

    Examples
    --------
    >>> from fastlogit import Discretizer
    >>> binned = Discretizer(n_bins=2).fit_transform([[1.0], [2.0], [8.0], [900.0], [float("nan")]])
    >>> binned[:, 0].tolist()
    ['(-inf, 5)', '(-inf, 5)', '[5, inf)', '[5, inf)', '<missing>']
    """

    def __init__(
        self,
        n_bins: int | Mapping[Any, int] = 10,
        *,
        strategy: str = "quantile",
        edges: Mapping[Any, ArrayLike] | None = None,
        crosses: Sequence[Sequence[str | int]] | None = None,
    ) -> None:
        self.n_bins = n_bins
        self.strategy = strategy
        self.edges = edges
        self.crosses = crosses

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the edges.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            A pandas, polars or Arrow table, or a dense array of numbers.
        y : ignored

        Returns
        -------
        self
        """
        self._check_parameters()
        frame = self._open(X)
        if not (frame.n_rows and frame.names):
            raise ValueError(f"X must have rows and columns, but its shape is {(frame.n_rows, len(frame.names))}.")
        check_unique(frame.names)
        names = _names_of(frame)
        kinds = [frame.kind(at) for at in range(len(names))]
        position_of = {key: at for at, name in enumerate(column_labels(names)) for key in (name, at)}
        bins = self._learn_bins(frame, kinds, position_of)
        crosses = [tuple(_find(key, position_of, "crosses") for key in keys) for keys in self.crosses or ()]
        categories = {}
        for at in sorted({at for crossed in crosses for at in crossed} - bins.keys()):
            if kinds[at] not in (Kind.CATEGORY, Kind.BOOLEAN):
                raise ValueError(f"Column {names[at]!r} cannot be crossed: it is neither binned nor categorical.")
            categories[at] = Categories(learn_levels(frame, at, np.empty(frame.n_rows, np.int32)))
        return self._adopt(Plan(names, bins, categories, crosses, Kind.CATEGORY in kinds))

    def transform(self, X: Any) -> Any:
        """Replace numbers by their bins, and append the crossed columns.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            The columns seen in fit.

        Returns
        -------
        table
            A table of the same library, whose bins are ordered categories. An array gives a light table that
            fastlogit's estimators take as it is, and that ``numpy.asarray`` turns into labels.
        """
        check_is_fitted(self)
        plan, frame = self._plan, self._open(X)
        if len(frame.names) != len(plan.names) and not (all_strings(plan.names) and all_strings(frame.names)):
            raise ValueError(
                f"X has {len(frame.names)} features, but Discretizer is expecting {len(plan.names)} features as input."
            )
        positions = match_columns(plan.names, _names_of(frame), any_order=plan.any_order)
        coded: dict[int, Coded] = {at: bins.cut(frame.numbers(positions[at]).values) for at, bins in plan.bins.items()}
        columns = [coded[at] if at in coded else frame.column(position) for at, position in enumerate(positions)]
        coded |= {at: categories.match(frame, positions[at]) for at, categories in plan.categories.items()}
        columns += [functools.reduce(cross, (coded[at] for at in crossed)) for crossed in plan.crosses]

        # set_output's own conversion would lose an array's categories, and cannot make pandas of Arrow.
        library = _get_output_config("transform", self)["dense"]
        builder = frame_class(library) if isinstance(frame, ArrayFrame) and library != "default" else frame
        table = builder.assemble(dict(zip(plan.output_names(), columns, strict=True)), frame)
        return table.to_pandas() if library == "pandas" and is_pyarrow_table(table) else table

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of the output columns: those of the input, then one for each cross.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must equal `feature_names_in_`, if there is one.

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        return np.array(self._plan.output_names(_check_feature_names_in(self, input_features)), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_plan" in state:
            state[pickles.FIT] = plan_to_state(state.pop("_plan"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.completed(type(self), state)
        if pickles.FIT in state:
            state["_plan"] = plan_from_state(state.pop(pickles.FIT))
        super().__setstate__(state)

    def _check_parameters(self) -> None:
        for count in self.n_bins.values() if isinstance(self.n_bins, Mapping) else [self.n_bins]:
            if not (isinstance(count, Integral) and 2 <= int(count) <= MAX_BINS):
                raise ValueError(
                    f"n_bins must be an integer from 2 to {MAX_BINS} or a dict of them, got {count!r:.80}."
                )
        if not (isinstance(self.strategy, str) and self.strategy in _STRATEGIES):
            raise ValueError(
                f"strategy must be 'quantile' or 'uniform', got {self.strategy!r:.80}. Your own cut points go in edges."
            )
        if not isinstance(self.edges, Mapping | None):
            raise ValueError(f"edges must be a dict from columns to their cut points, got {self.edges!r:.80}.")
        for key, edges in (self.edges or {}).items():
            given_edges(key, edges)
        crosses = () if self.crosses is None else self.crosses
        if not (isinstance(crosses, list | tuple) and all(map(is_cross, crosses))):
            raise ValueError(
                f"crosses must be a list of tuples of 2 to {MOST_CROSSED} columns, like [('a', 'b')], "
                f"got {self.crosses!r:.80}."
            )

    def _open(self, X: Any) -> Frame:
        if is_dask(X):
            raise TypeError(
                "Discretizer needs X in memory. Fit it on a sample, and apply it to a Dask data frame with "
                "X.map_partitions(discretizer.transform)."
            )
        if is_frame(X):
            return open_frame(X)
        array = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False, estimator=self, input_name="X")
        frame = ArrayFrame(BinnedArray({f"x{at}": column for at, column in enumerate(array.T)}, len(array)))
        frame.names = tuple(range(array.shape[1]))  # an array's columns match by position
        return frame

    def _learn_bins(self, frame: Frame, kinds: list[Kind], position_of: dict[Any, int]) -> dict[int, Bins]:
        if isinstance(self.n_bins, Mapping):
            counts = {_find(key, position_of, "n_bins"): count for key, count in self.n_bins.items()}
        else:
            counts = {at: self.n_bins for at, kind in enumerate(kinds) if kind is Kind.NUMBER}
        given = {_find(key, position_of, "edges"): given_edges(key, cuts) for key, cuts in (self.edges or {}).items()}
        bins = {}
        for at in sorted(counts.keys() | given.keys()):
            values = np.ascontiguousarray(frame.numbers(at, kinds[at]).values, np.float64)
            if at in given:
                bins[at] = Bins(given[at])
            else:
                bins[at] = Bins(_STRATEGIES[self.strategy](values[np.isfinite(values)], int(counts[at])))
        return bins

    def _adopt(self, plan: Plan) -> Self:
        names = plan.output_names()
        check_unique(tuple(names))
        self._plan = plan
        self.edges_ = {names[at]: bins.edges.copy() for at, bins in plan.bins.items()}
        self.n_features_in_ = len(plan.names)
        if all_strings(plan.names):
            self.feature_names_in_ = np.array(plan.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self


def _names_of(frame: Frame) -> Names:
    return frame.names if all_strings(frame.names) else tuple(range(len(frame.names)))


def _find(key: Any, position_of: dict[Any, int], parameter: str) -> int:
    if not isinstance(key, str | Integral) or key not in position_of:
        raise ValueError(f"{parameter} lists {key!r:.80}, which is neither the name nor the position of a column of X.")
    return position_of[key]
