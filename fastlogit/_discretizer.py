"""The transformer from numeric to categorical columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_pyarrow_table
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_array, check_is_fitted

from fastlogit._frames.array_frame import ArrayFrame, BinnedArray
from fastlogit._frames.bins import MAX_BINS, Bins, Categories, Groups, given_edges, given_special
from fastlogit._frames.column import learn_levels
from fastlogit._frames.detect import frame_class, is_frame, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.learning import DIRECTIONS, STRATEGIES, Learner, Rule
from fastlogit._frames.names import Names, all_strings, check_unique, match_columns
from fastlogit._frames.plan import MOST_CROSSED, Plan, column_labels, is_cross
from fastlogit._frames.record_frame import RecordFrame, is_records
from fastlogit._frames.text import check_text
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_labels, as_weights, encode_labels
from fastlogit._saving import pickles
from fastlogit._saving.discretizer import plan_from_state, plan_to_state
from fastlogit._types import Floats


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
    strategy : {"quantile", "uniform", "optimal"}, default="quantile"
        Bins with equally many rows, of equal width, or with the highest binomial likelihood for a y of two classes.
        "optimal" also groups the levels of categorical and boolean columns.
    edges : dict, default=None
        Maps columns to increasing cut points, which are used in place of `n_bins` and `strategy`.
    crosses : list of tuples, default=None
        For each tuple of 2 to 8 binned, categorical or boolean columns, append a column ``"a:b"`` with a level for
        each combination of theirs.
    monotone : {"auto", "increasing", "decreasing"} or dict, default=None
        For "optimal": how the rate of the second class must run from interval to interval. "auto" takes the likelier
        direction. A dict goes by column, and leaves free those that it does not list.
    min_share : float, default=0.05
        For "optimal": the least share of all the weight in each interval or group. Levels with under a fifth of it
        are pooled before they are grouped.
    special : list or dict, default=None
        Codes such as -9 that each get a bin of their own, in all binned columns or by column.

    Attributes
    ----------
    edges_ : dict of str to ndarray
        The cut points of each binned column.
    groups_ : dict of str to list of lists
        The levels in each bin of each grouped column.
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

    __metadata_request__fit: ClassVar = {"sample_weight": False}  # a pipeline may route weights to its last step alone

    def __init__(
        self,
        n_bins: int | Mapping[Any, int] = 10,
        *,
        strategy: str = "quantile",
        edges: Mapping[Any, ArrayLike] | None = None,
        crosses: Sequence[Sequence[str | int]] | None = None,
        monotone: str | Mapping[Any, str | None] | None = None,
        min_share: float = 0.05,
        special: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
    ) -> None:
        self.n_bins = n_bins
        self.strategy = strategy
        self.edges = edges
        self.crosses = crosses
        self.monotone = monotone
        self.min_share = min_share
        self.special = special

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the edges.

        Parameters
        ----------
        X : table or array-like of shape (n_samples, n_features)
            A pandas, polars or Arrow table, or a dense array of numbers.
        y : array-like of shape (n_samples,), optional
            Labels of two classes, which only "optimal" reads.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        self._check_parameters()
        frame = open_table(X, self)
        if not (frame.n_rows and frame.names):
            raise ValueError(f"X must have rows and columns, but its shape is {(frame.n_rows, len(frame.names))}.")
        check_unique(frame.names)
        names = _names_of(frame)
        kinds = [frame.kind(at) for at in range(len(names))]
        position_of = {key: at for at, name in enumerate(column_labels(names)) for key in (name, at)}
        rules = self._rules(kinds, position_of)
        weights = read_weights(sample_weight, frame.n_rows)
        events = read_events(y, weights, frame.n_rows)[1] if self.strategy == "optimal" else None
        check_row_order({"X": X, "y": None if events is None else y, "sample_weight": sample_weight})
        learner = Learner(frame, self.strategy, float(self.min_share), events, weights)
        bins = learner.learn(rules)
        crosses = [tuple(_find(key, position_of, "crosses") for key in keys) for keys in self.crosses or ()]
        categories = {}
        for at in sorted({at for crossed in crosses for at in crossed} - bins.keys()):
            if kinds[at] not in (Kind.CATEGORY, Kind.BOOLEAN):
                raise ValueError(f"Column {names[at]!r} cannot be crossed: it is neither binned nor categorical.")
            categories[at] = Categories(learn_levels(frame, at, np.empty(frame.n_rows, np.int32), learner.rows))
        for at, learnt in (bins | categories).items():
            if not isinstance(learnt, Bins):
                check_text(frame, at, learnt.column.levels)
        return self._adopt(Plan(names, bins, categories, crosses, Kind.CATEGORY in kinds))

    def transform(self, X: Any) -> Any:
        """Replace numbers by their bins, and append the crossed columns.

        Parameters
        ----------
        X : table, array-like of shape (n_samples, n_features), dict or list of dicts
            The columns seen in fit.

        Returns
        -------
        table
            A table of the same library, whose bins are ordered categories. An array or dicts give a light table that
            fastlogit's estimators take as it is, and that ``numpy.asarray`` turns into labels.
        """
        check_is_fitted(self)
        plan, frame = self._plan, open_table(X, self, self._plan)
        positions = find_columns(plan, frame, self)
        coded = plan.apply(frame, positions)
        columns = [frame.column(positions[at]) if column is None else column for at, column in enumerate(coded)]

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
        tags.target_tags.required = self.strategy == "optimal"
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
        super().__setstate__({"groups_": {}} | state if "_plan" in state else state)

    def _check_parameters(self) -> None:
        for count in self.n_bins.values() if isinstance(self.n_bins, Mapping) else [self.n_bins]:
            if not (isinstance(count, Integral) and 2 <= int(count) <= MAX_BINS):
                raise ValueError(
                    f"n_bins must be an integer from 2 to {MAX_BINS} or a dict of them, got {count!r:.80}."
                )
        if not (isinstance(self.strategy, str) and self.strategy in STRATEGIES):
            raise ValueError(
                f"strategy must be 'quantile', 'uniform' or 'optimal', got {self.strategy!r:.80}. "
                "Your own cut points go in edges."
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
        for trend in self.monotone.values() if isinstance(self.monotone, Mapping) else [self.monotone]:
            if not (isinstance(trend, str | None) and trend in DIRECTIONS):
                raise ValueError(
                    f"monotone must be None, 'auto', 'increasing', 'decreasing' or a dict of them, got {trend!r:.80}."
                )
            if trend and self.strategy != "optimal":
                raise ValueError(f"monotone needs strategy='optimal', as {self.strategy!r} bins do not read y.")
        if not (isinstance(self.min_share, Real) and 0 <= float(self.min_share) <= 0.5):
            raise ValueError(f"min_share must be a number from 0 to 0.5, got {self.min_share!r:.80}.")
        for codes in self.special.values() if isinstance(self.special, Mapping) else [self.special]:
            given_special(codes)

    def _rules(self, kinds: list[Kind], position_of: dict[Any, int]) -> dict[int, Rule]:
        """What the parameters ask for each column that gets bins."""

        def by_column(parameter: str, columns: Iterable[int]) -> dict[int, Any]:
            if isinstance(value := getattr(self, parameter), Mapping):
                return {_find(key, position_of, parameter): each for key, each in value.items()}
            return dict.fromkeys(columns, value)

        grouped = (Kind.CATEGORY, Kind.BOOLEAN) if self.strategy == "optimal" else ()
        counts = by_column("n_bins", (at for at, kind in enumerate(kinds) if kind in (Kind.NUMBER, *grouped)))
        given = by_column("edges", ())
        binned = sorted(counts.keys() | given.keys())
        trends, special = by_column("monotone", binned), by_column("special", binned)
        rules = {
            at: Rule(
                kinds[at] in grouped and at not in given,
                int(counts.get(at, 0)),
                given_edges(at, given[at]) if at in given else None,
                trends.get(at),
                given_special(special.get(at)),
            )
            for at in binned
        }
        for key in self.monotone if isinstance(self.monotone, Mapping) else ():
            rule = rules.get(position_of[key])
            if trends[position_of[key]] and (rule is None or rule.groups_levels or rule.edges is not None):
                raise ValueError(f"monotone lists {key!r}, which is categorical, has given edges, or is not binned.")
        for key in self.special if isinstance(self.special, Mapping) else ():
            if (rule := rules.get(position_of[key])) is None:
                raise ValueError(f"special lists {key!r}, which is not binned.")
            if not rule.groups_levels and any(isinstance(code, str) for code in rule.special):
                raise ValueError(f"special gives text for {key!r}, which is a column of numbers.")
        return rules

    def _adopt(self, plan: Plan) -> Self:
        names = plan.output_names()
        check_unique(tuple(names))
        self._plan = plan
        self.edges_ = {names[at]: bins.edges.copy() for at, bins in plan.bins.items() if isinstance(bins, Bins)}
        self.groups_ = {
            names[at]: list(map(list, bins.members)) for at, bins in plan.bins.items() if isinstance(bins, Groups)
        }
        self.n_features_in_ = len(plan.names)
        if all_strings(plan.names):
            self.feature_names_in_ = np.array(plan.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self


def open_table(X: Any, owner: BaseEstimator, fitted: Plan | None = None) -> Frame:
    if fitted and is_records(X):
        frame: Frame = RecordFrame(X, tuple(column_labels(fitted.names)))
        frame.names = fitted.names
        return frame
    if is_dask(X):
        method = "discretizer.transform" if isinstance(owner, Discretizer) else "card.points"
        raise TypeError(
            f"{type(owner).__name__} needs X in memory. Fit it on a sample, and apply it to a Dask data frame with "
            f"X.map_partitions({method})."
        )
    if is_frame(X):
        return open_frame(X)
    array = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False, estimator=owner, input_name="X")
    frame = ArrayFrame(BinnedArray({f"x{at}": column for at, column in enumerate(array.T)}, len(array)))
    frame.names = tuple(range(array.shape[1]))  # an array's columns match by position
    return frame


def find_columns(plan: Plan, frame: Frame, owner: BaseEstimator) -> Sequence[int]:
    """The position in `frame` of each column seen in fit."""
    if len(frame.names) != len(plan.names) and not (all_strings(plan.names) and all_strings(frame.names)):
        raise ValueError(
            f"X has {len(frame.names)} features, but {type(owner).__name__} is expecting {len(plan.names)} features "
            "as input."
        )
    return match_columns(plan.names, _names_of(frame), any_order=plan.any_order)


def read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    weights = as_weights(sample_weight, n_rows)
    if weights is not None and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def read_events(y: Any, weights: Floats | None, n_rows: int) -> tuple[np.ndarray, Floats]:
    """The two classes, and 1 for each row of the second."""
    classes, events = encode_labels(as_labels(y, n_rows))
    if len(classes) > 2:
        raise ValueError(f"Only binary classification is supported. y has {len(classes):,} classes.")
    if np.count_nonzero(np.bincount(events.astype(np.intp), weights)) < 2:
        raise ValueError("y needs rows with weight in two classes, but has them in only one class.")
    return classes, events


def _names_of(frame: Frame) -> Names:
    return frame.names if all_strings(frame.names) else tuple(range(len(frame.names)))


def _find(key: Any, position_of: dict[Any, int], parameter: str) -> int:
    if not isinstance(key, str | Integral) or key not in position_of:
        raise ValueError(f"{parameter} lists {key!r:.80}, which is neither the name nor the position of a column of X.")
    return position_of[key]
