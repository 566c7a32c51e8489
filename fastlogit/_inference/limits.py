"""The largest model whose covariance is computed, and the largest data that is copied."""

from collections.abc import Mapping

MOST_COEFFICIENTS = 8_000  # a covariance matrix of 512 MB, of which a fit holds a few
MOST_CLASSES = 100
MOST_COPIED = 1 << 22  # values of X that a result keeps: a larger copy would take much of a fit's time and memory


def check_size(size: int, n_classes: int, widths: Mapping[str, int]) -> None:
    """`widths` has the number of columns of any terms that may be to blame."""
    if n_classes > MOST_CLASSES:
        raise ValueError(
            f"y has {n_classes:,} classes, and infer's limit is {MOST_CLASSES}: the covariance has a block for each "
            "pair of them. Is y an identifier or a quantity? For counts of successes, pass trials."
        )
    if size > MOST_COEFFICIENTS:
        widest = max(widths, key=widths.__getitem__, default="")
        blame = f" The term {widest!r:.80} alone takes {widths[widest]:,} columns." if widths.get(widest, 0) > 1 else ""
        raise ValueError(
            f"The model has {size:,} coefficients, whose covariance matrix would take {8e-9 * size * size:,.1f} GB of "
            f"memory; infer's limit is {MOST_COEFFICIENTS:,} coefficients.{blame} LogisticRegression has no such limit."
        )
