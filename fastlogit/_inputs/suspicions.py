"""The earlier names of `check_row_order` and `check_text_columns`."""

from fastlogit._inputs.pairing import check_row_order as reordered  # noqa: F401
from fastlogit._inputs.text_columns import check_text_columns as text_columns  # noqa: F401


def warn_of(_: None) -> None:
    pass
