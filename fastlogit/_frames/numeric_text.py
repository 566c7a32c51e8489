"""The earlier name of `check_text`."""

from fastlogit._frames.text import check_text as numeric_text_warning  # noqa: F401
