"""`cv` and `scoring`, which may be code. scikit-learn's own are saved by name; for any other, a note stands in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from sklearn import metrics, model_selection

from fastlogit._saving.container import Reader, Writer, newer
from fastlogit._saving.values import from_json, to_json

CODE_PARAMETERS = ("cv", "scoring")

_FOLDS = ("n_splits", "shuffle", "random_state")
_DRAWS = ("n_splits", "test_size", "train_size", "random_state")
_REPEATS = ("n_splits", "n_repeats", "random_state")
_SPLITTERS: dict[str, tuple[type, tuple[str, ...]]] = {
    "KFold": (model_selection.KFold, _FOLDS),
    "StratifiedKFold": (model_selection.StratifiedKFold, _FOLDS),
    "GroupKFold": (model_selection.GroupKFold, _FOLDS),
    "StratifiedGroupKFold": (model_selection.StratifiedGroupKFold, _FOLDS),
    "ShuffleSplit": (model_selection.ShuffleSplit, _DRAWS),
    "StratifiedShuffleSplit": (model_selection.StratifiedShuffleSplit, _DRAWS),
    "GroupShuffleSplit": (model_selection.GroupShuffleSplit, _DRAWS),
    "RepeatedKFold": (model_selection.RepeatedKFold, _REPEATS),
    "RepeatedStratifiedKFold": (model_selection.RepeatedStratifiedKFold, _REPEATS),
    "TimeSeriesSplit": (model_selection.TimeSeriesSplit, ("n_splits", "max_train_size", "test_size", "gap")),
    "LeaveOneOut": (model_selection.LeaveOneOut, ()),
    "LeaveOneGroupOut": (model_selection.LeaveOneGroupOut, ()),
    "LeavePOut": (model_selection.LeavePOut, ("p",)),
    "LeavePGroupsOut": (model_selection.LeavePGroupsOut, ("n_groups",)),
    "PredefinedSplit": (model_selection.PredefinedSplit, ("test_fold",)),
}


@dataclass(frozen=True)
class NotSaved:
    """Passes for a splitter or a scorer, and fails when used: a default in its place would quietly change a refit."""

    parameter: str
    was: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"This model's {self.parameter!r} was code ({self.was}), which a saved file does not hold. "
            f"Give it again with set_params({self.parameter}=...)."
        )

    split = get_n_splits = __call__


def parameter_to_json(parameter: str, value: Any, writer: Writer) -> Any:
    if parameter not in CODE_PARAMETERS:
        return to_json(value, writer)
    if isinstance(value, NotSaved):
        return {"not_saved": value.was}
    try:
        for name, (splitter, arguments) in _SPLITTERS.items():
            if type(value) is splitter:
                given = vars(value) | getattr(value, "cvargs", {})  # where a repeated splitter keeps n_splits
                saved = {argument: to_json(given[argument], writer) for argument in arguments}
                return {"splitter": {"name": name, "arguments": saved}}
        return to_json(_scorer_name(value) or value, writer)
    except TypeError:
        return {"not_saved": getattr(value, "__qualname__", type(value).__qualname__)}


def _scorer_name(value: Any) -> str | None:
    if type(value) is not type(metrics.get_scorer("accuracy")):
        return None
    for name in metrics.get_scorer_names():
        named = metrics.get_scorer(name)
        # The text shows the sign and the arguments, but only the name of the function.
        if repr(named) == repr(value) and named._score_func is value._score_func:
            return name
    return None


def parameter_from_json(parameter: str, item: Any, reader: Reader) -> Any:
    tags = item if parameter in CODE_PARAMETERS and isinstance(item, dict) else ()
    if "not_saved" in tags:
        return NotSaved(parameter, str(item["not_saved"]))
    if "splitter" in tags:
        if (name := item["splitter"]["name"]) not in _SPLITTERS:
            raise newer(f"the splitter {name!r:.80}")
        splitter, arguments = _SPLITTERS[name]
        return splitter(**{name: from_json(item["splitter"]["arguments"][name], reader) for name in arguments})
    return from_json(item, reader)
