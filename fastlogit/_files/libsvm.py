"""LIBSVM files, through scikit-learn."""

from __future__ import annotations

import codecs
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.spool import Spool
from fastlogit._files.chunk import Chunk, Origin, Request, opened, whole_if_possible

CHUNK_BYTES = 1 << 22


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    """`request.columns` is a range of indices. Without one, the files have to be read through to find it."""
    indices, parsed = request.columns, _parsed(paths)
    if indices is None:
        spool, first, stop = Spool(), 1, 2
        for chunk in parsed:
            spool.append(chunk)
            first, stop = min(first, chunk.X.indices.min(initial=1)), max(stop, chunk.X.shape[1])
        indices, parsed = range(first, stop), spool if spool.is_whole else _parsed(paths)
    for chunk in parsed:
        X = chunk.X
        X = sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], indices.stop)))
        yield replace(chunk, X=X[:, indices.start : indices.stop])


def _parsed(paths: list[str]) -> Iterable[Chunk]:
    for path in paths:
        with opened(path) as file:
            done = 0
            while True:
                try:
                    lines = file.readlines(CHUNK_BYTES)
                except (OSError, EOFError, zlib.error) as error:
                    raise ValueError(f"{path!r} cannot be read past line {done}: {error}") from error
                if not lines:
                    break
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
                yield _chunk(path, lines, done + 1)
                done += len(lines)


def _chunk(path: str, lines: list[bytes], first_line: int) -> Chunk:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        X, y = load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:  # the parser does not say which
            half = len(lines) // 2
            _chunk(path, lines[:half], first_line)
            _chunk(path, lines[half:], first_line + half)
        text = lines[0].decode(errors="replace").strip()
        raise ValueError(f"In {path!r}, line {first_line}: {text!r:.80} is no LIBSVM row ({error}).") from None
    records = np.arange(len(y))
    if len(y) < len(lines):
        records = np.flatnonzero([bool(line.partition(b"#")[0].strip()) for line in lines])
    return Chunk(X, whole_if_possible(y), None, Origin(path, first_line + records, _place))


def _place(line: int) -> str:
    return f"line {line}"
