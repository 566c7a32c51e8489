"""A formula as an ONNX graph that computes in float64."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from fastlogit._export.formula import Factor, Formula, Intervals, Levels, Lookup
from fastlogit._frames.levels import MISSING_LABEL
from fastlogit._types import Floats

OUTPUT = "probabilities"
MOST_BYTES = 2**31 - 2**26  # of coefficients, since a protocol buffer ends at 2 GiB
# A tensor of strings has no null. These may be words, or what onnxruntime or a converter has made of a null.
DOUBTFUL_TEXTS = ("", "None", "nan", "<NA>")
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8


def write(formula: Formula) -> ModelProto:
    n_values = formula.slopes.values.size + sum(lookup.values.size for lookup in formula.lookups)
    if 8 * n_values > MOST_BYTES:
        raise ValueError(f"This model has {n_values:,} coefficients, which do not fit in the 2 GiB of an ONNX model.")
    graph = _Graph(formula)
    if formula.is_multilabel:  # this form keeps the digits of small probabilities
        odds = graph.apply("Exp", graph.apply("Neg", graph.margins()))
        graph.nodes.append(helper.make_node("Div", [graph.constant(1.0), graph.apply("Add", odds, 1.0)], [OUTPUT]))
    else:
        graph.nodes.append(helper.make_node("Softmax", [graph.log_odds(graph.margins())], [OUTPUT], axis=1))
    output = helper.make_tensor_value_info(OUTPUT, TensorProto.DOUBLE, [None, len(formula.classes)])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "fastlogit", graph.inputs, [output], graph.constants),
        opset_imports=list(itertools.starmap(helper.make_opsetid, _OPSETS.items())),
        ir_version=_IR_VERSION,
        producer_name="fastlogit",
    )
    helper.set_model_props(model, {"classes": json.dumps(formula.classes.tolist(), default=str)})
    return model


class _Graph:
    """Values go by name. A column, and a column of codes, has the shape [rows, 1]."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        text = {factor.column for factor in formula.factors if isinstance(factor, Levels) and factor.is_text}
        self.n_joined = 0 if formula.has_names or text else formula.n_features  # the columns that come as a matrix
        self.inputs = [helper.make_tensor_value_info("X", TensorProto.DOUBLE, [None, self.n_joined])][: self.n_joined]
        for at, name in enumerate(formula.names[self.n_joined :], self.n_joined):
            if name in ("", OUTPUT) or (name == "X" and self.n_joined):
                raise ValueError(f"An ONNX input cannot be called {name!r}. Rename that column.")
            kind = TensorProto.STRING if at in text else TensorProto.DOUBLE
            self.inputs.append(helper.make_tensor_value_info(name, kind, [None, 1]))
        taken = {each.name for each in self.inputs}
        self.free_names = (name for at in itertools.count() if (name := f"value{at}") not in taken)

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operand that is not a value's name is a constant."""
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, [name := next(self.free_names)], **attributes))
        return name

    def constant(self, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(np.int64) if array.dtype.kind == "i" else array
        self.constants.append(numpy_helper.from_array(array, name := next(self.free_names)))
        return name

    def columns(self, positions: Sequence[int]) -> str:
        names = [self.formula.names[at] for at in positions if at >= self.n_joined]
        if joined := positions[: len(positions) - len(names)]:
            names.insert(0, "X" if len(joined) == self.n_joined else self.apply("Gather", "X", joined, axis=1))
        return names[0] if len(names) == 1 else self.apply("Concat", *names, axis=1)

    def log_odds(self, margins: str) -> str:
        """What has the probabilities as its softmax."""
        if len(self.formula.intercept) == 1:
            return self.apply("Mul", margins, [-0.5, 0.5])
        if not self.formula.one_versus_rest:
            return margins
        size = self.apply("Abs", margins)
        rest = self.apply("Log", self.apply("Add", self.apply("Exp", self.apply("Neg", size)), 1.0))
        return self.apply("Sub", self.apply("Mul", self.apply("Sub", margins, size), 0.5), rest)

    def margins(self) -> str:
        slopes, terms = self.formula.slopes, list(map(self.look_up, self.formula.lookups))
        if slopes.columns:
            numbers = self.columns(slopes.columns)
            if slopes.if_missing:
                may_miss = [at in slopes.if_missing for at in slopes.columns]
                is_missing = self.apply("And", self.apply("IsNaN", numbers), may_miss)
                extra = [slopes.if_missing.get(at, np.zeros_like(self.formula.intercept)) for at in slopes.columns]
                terms.append(self.apply("MatMul", self.apply("Cast", is_missing, to=TensorProto.DOUBLE), extra))
                numbers = self.apply("Where", is_missing, 0.0, numbers)
            terms.append(self.apply("MatMul", numbers, slopes.values))
        for factor in self.formula.factors:
            if isinstance(factor, Levels) and factor.is_text and factor.missing != factor.unseen:
                doubtful = {text: 1 for text in DOUBTFUL_TEXTS if text not in factor.code_of} | {MISSING_LABEL: 0}
                is_doubtful = self.encode(self.columns([factor.column]), "keys_strings", doubtful, 0)
                terms.append(self.apply("Gather", [0.0, np.nan], is_doubtful))
        margins = self.apply("Sum", *terms, self.formula.intercept)
        # NaN for all of a row's margins if any is not finite, as the model then refuses the row.
        return self.apply("Add", margins, self.apply("ReduceSum", self.apply("Sub", margins, margins), [1]))

    def look_up(self, lookup: Lookup) -> str:
        """Number the cells one factor at a time, so that no key grows with the product of the factors' sizes."""
        number_of: dict[tuple[int, ...], int] = {(): 0}
        rows = None
        for depth, factor in enumerate(lookup.factors, 1):
            prefixes = list(dict.fromkeys(cell[:depth] for cell in lookup.cells))
            keys = [number_of[prefix[:-1]] * factor.n_codes + prefix[-1] for prefix in prefixes]
            number_of = {prefix: number for number, prefix in enumerate(prefixes)}
            codes = self.codes(factor)
            if rows is not None:
                codes = self.apply("Add", self.apply("Mul", rows, factor.n_codes), codes)
            rows = self.encode(codes, "keys_int64s", dict(zip(keys, range(len(keys)), strict=True)), len(keys))
        unseen = np.full((1, lookup.values.shape[1]), np.nan if self.formula.refuses_unseen else 0.0)
        return self.apply("Gather", np.vstack([lookup.values, unseen]), self.apply("Squeeze", rows, [1]))

    def encode(self, value: str, keys: str, code_of: dict[Any, int], default: int) -> str:
        code_of = code_of or {-1: default}  # an attribute cannot be empty
        table = {keys: list(code_of), "values_int64s": list(code_of.values()), "default_int64": default}
        return self.apply("LabelEncoder", value, domain="ai.onnx.ml", **table)

    def codes(self, factor: Factor) -> str:
        column = self.columns([factor.column])
        if isinstance(factor, Intervals):
            bins = factor.bins
            special = {value: code for code, value in enumerate(bins.special, len(bins.edges) + 1)}
            codes, missing = self.match(column, special, self.rank(column, bins.edges)), factor.n_codes - 1
        elif factor.is_text:
            return self.encode(column, "keys_strings", {MISSING_LABEL: factor.missing} | factor.code_of, factor.unseen)
        else:
            if large := [level for level in factor.code_of if isinstance(level, int) and float(level) != level]:
                raise ValueError(
                    f"Column {self.formula.names[factor.column]!r} has the level {large[0]}, which an input of "
                    "float64 cannot hold. Fit on the column as strings."
                )
            code_of = {float(level): code for level, code in factor.code_of.items()}
            codes, missing = self.match(column, code_of, self.constant(factor.unseen)), factor.missing
        return self.apply("Where", self.apply("IsNaN", column), missing, codes)

    def match(self, column: str, code_of: dict[float, int], otherwise: str) -> str:
        """The code of each number that `code_of` lists. A LabelEncoder of this opset would compare them as float32."""
        if not code_of:
            return otherwise
        values = sorted(code_of)
        nearest = self.rank(column, np.array(values[1:]))
        is_listed = self.apply("Equal", column, self.apply("Gather", values, nearest))
        return self.apply(
            "Where", is_listed, self.apply("Gather", [code_of[each] for each in values], nearest), otherwise
        )

    def rank(self, column: str, edges: Floats) -> str:
        """How many of the increasing edges are at most each number, by bisection."""
        if not (n_steps := len(edges).bit_length()):
            return self.constant(0)
        padded = np.full(1 << n_steps, np.nan)  # no number reaches these
        padded[1 : len(edges) + 1] = edges
        table, rank = self.constant(padded), self.constant(0)
        for step in reversed(range(n_steps)):
            trial = self.apply("Add", rank, 1 << step)
            rank = self.apply(
                "Where", self.apply("GreaterOrEqual", column, self.apply("Gather", table, trial)), trial, rank
            )
        return rank
