"""A pytest plugin that runs scikit-learn's own tests on fastlogit's classes. `.ci/scikit-learn` is the command."""

import re
import tomllib
from pathlib import Path

import pytest
import sklearn.linear_model

import fastlogit

EXPECTED = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text(encoding="utf-8"))["failure"]


def pytest_configure():
    sklearn.linear_model.LogisticRegression = fastlogit.LogisticRegression
    sklearn.linear_model.LogisticRegressionCV = fastlogit.LogisticRegressionCV


def matches(pattern, name):
    """A bare name stands for all of a test's cases. In the brackets, `*` stands for any text."""
    compared = name if "[" in pattern else name.partition("[")[0]
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), compared)


def pytest_collection_modifyitems(items):
    """The marks are strict, so that a test that begins to pass must leave the list."""
    for item in items:
        for failure in EXPECTED:
            if any(matches(pattern, item.name) for pattern in failure["tests"]):
                item.add_marker(pytest.mark.xfail(reason=failure["reason"], strict=True))
