"""Files as a source of batches. DuckDB, Arrow and scikit-learn parse them, and are imported late."""

from fastlogit._files.source import read_batches

__all__ = ["read_batches"]
