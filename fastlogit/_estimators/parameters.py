"""The values that each parameter may take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastlogit._errors import ParameterError
from fastlogit._frames.hashing import MOST_BITS
from fastlogit._types import Floats

SKLEARN_SOLVERS = ("lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
UNSET = ("deprecated", "warn")  # what scikit-learn's `get_params` gives for a parameter on its way out
MOST_PATH_COEFFICIENTS = 2**31  # 17 GB
MOST_PATH_FITS = 10**7
_INTEGERS = (int, np.integer)
_REALS = (float, int, np.floating, np.integer)


class Rule(NamedTuple):
    allows: Callable[[Any], bool]
    wanted: str


def number(low: float, high: float = math.inf, ends: str = "[)") -> Rule:
    def allows(value: Any) -> bool:
        if not isinstance(value, _REALS):
            return False
        return bool(low < value < high or (value == low and ends[0] == "[") or (value == high and ends[1] == "]"))

    return Rule(allows, f"a float in the range {ends[0]}{low}, {high}{ends[1]}")


def integer(low: int) -> Rule:
    return Rule(lambda value: isinstance(value, _INTEGERS) and bool(value >= low), f"an int in the range [{low}, inf)")


def choice(*options: str | None, hidden: tuple[str | None, ...] = (), otherwise: Rule | None = None) -> Rule:
    """One of some words or None, or else whatever another rule allows."""
    words = frozenset(options + hidden)

    def allows(value: Any) -> bool:
        if value is None or isinstance(value, str):
            return value in words
        return otherwise is not None and otherwise.allows(value)

    return Rule(allows, " or ".join([*([otherwise.wanted] if otherwise else []), *map(repr, options)]))


BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
_SEED = Rule(
    lambda value: (
        isinstance(value, np.random.RandomState) or (isinstance(value, _INTEGERS) and 0 <= int(value) < 2**32)
    ),
    "an int in the range [0, 4294967295] or a RandomState",
)
_BITS = Rule(
    lambda value: isinstance(value, _INTEGERS) and value is not True and bool(1 <= value <= MOST_BITS),
    f"an int in the range [1, {MOST_BITS}]",
)
_CROSSES = Rule(
    lambda value: isinstance(value, list | tuple) and all(isinstance(each, list | tuple) and each for each in value),
    "a list of tuples of column names",
)

# Array parameters are checked against the data, in `penalties`.
RULES: dict[str, Rule] = {
    "penalty": choice("auto", "l1", "l2", "elasticnet", None, hidden=("none", *UNSET)),
    "C": choice(None, hidden=UNSET, otherwise=number(0, ends="(]")),
    "alpha": choice(None, otherwise=number(0)),
    "l1_ratio": choice(None, otherwise=number(0, 1, "[]")),
    "dual": choice(hidden=UNSET, otherwise=BOOLEAN),
    "tol": number(0),
    "fit_intercept": BOOLEAN,
    "intercept_scaling": choice(hidden=UNSET, otherwise=number(0, ends="()")),
    "class_weight": choice("balanced", None, otherwise=Rule(lambda value: isinstance(value, Mapping), "a dict")),
    "random_state": choice(None, otherwise=_SEED),
    "solver": choice("auto", "newton", "sgd", "ftrl", *SKLEARN_SOLVERS, hidden=UNSET),
    "max_iter": integer(0),
    "multi_class": choice("auto", "multinomial", "ovr", hidden=UNSET),
    "verbose": Rule(lambda value: isinstance(value, int | np.integer | np.bool_) and bool(value >= 0), "an int >= 0"),
    "warm_start": BOOLEAN,
    "n_jobs": choice(None, otherwise=Rule(lambda value: isinstance(value, _INTEGERS) and bool(value), "an int but 0")),
    "batch_size": choice(None, otherwise=integer(1)),
    "learning_rate": choice("auto", otherwise=number(0, ends="()")),
    "standardize": BOOLEAN,
    "labels": choice("class", "soft", "multilabel"),
    "handle_unknown": choice("ignore", "error"),
    "handle_missing": choice("error", "indicator"),
    "hash_bits": choice(None, otherwise=_BITS),
    "device": Rule(lambda value: value is None or isinstance(value, str), "None or a name such as 'cuda'"),
    "crosses": choice(None, otherwise=_CROSSES),
}


def check_parameters(owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule] = RULES) -> None:
    """Check those of `values` that have a rule."""
    for name, value in values.items():
        if (rule := rules.get(name)) and not rule.allows(value):
            raise ParameterError(f"The {name!r} parameter of {owner} must be {rule.wanted}. Got {value!r} instead.")


def numbers(name: str, given: Any, rule: Rule) -> Floats:
    """A new vector of one or more numbers, all in the range that the rule allows."""
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not all(map(rule.allows, (values.min(), values.max()))):
        raise ParameterError(f"{name} must be an array-like of numbers, each {rule.wanted}. Got {given!r:.80} instead.")
    return values


def check_path_size(n_fits: int | np.integer, n_margins: int, n_columns: int) -> None:
    if int(n_fits) * n_margins * n_columns > MOST_PATH_COEFFICIENTS:
        raise ValueError(
            f"{n_fits:,} fits of {n_margins * n_columns:,} coefficients would not fit in memory: the limit is "
            f"{MOST_PATH_COEFFICIENTS:,} coefficients in all. Ask for fewer strengths."
        )
    if n_fits > MOST_PATH_FITS:
        raise ValueError(f"{n_fits:,} fits are too many: the limit is {MOST_PATH_FITS:,}. Ask for fewer strengths.")
