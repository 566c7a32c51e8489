"""From pandas, polars and Arrow tables to the numbers and integer codes that the kernels take."""

from fastlogit._frames.detect import is_frame
from fastlogit._frames.encoding import Encoding

__all__ = ["Encoding", "is_frame"]
