"""LIBSVM files, through scikit-learn."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from fastlogit._files.chunk import Chunk, Origin, Request, opened, whole_if_possible
from fastlogit._partitioned.spool import Spool

CHUNK_BYTES = 1 << 22


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    """`request.columns` is a range of indices. Without one, the files have to be read through to find it."""
    indices, parsed = request.columns, _parsed(paths)
    if indices is None:
        spool, stop = Spool(), 2
        for chunk in parsed:
            if not chunk.X.indices.all():  # to start at 0 just here would shift a file that lacks this column
                row = int(chunk.X.indptr.searchsorted(chunk.X.indices.argmin(), "right")) - 1
                raise ValueError(
                    f"In {chunk.origin(row)}: an index is 0, but LIBSVM's start at 1. If these start at 0, give "
                    "columns=range(n_columns), for this file and for every other that the model will see."
                )
            spool.append(chunk)
            stop = max(stop, chunk.X.shape[1])
        indices, parsed = range(1, stop), spool if spool.is_whole else _parsed(paths)
    for chunk in parsed:
        X = chunk.X
        X = sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], indices.stop)))
        yield replace(chunk, X=X[:, indices.start : indices.stop])


def _parsed(paths: list[str]) -> Iterable[Chunk]:
    for path in paths:
        with opened(path) as file:
            done = 0
            while lines := file.readlines(CHUNK_BYTES):
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
                yield _chunk(path, lines, done + 1)
                done += len(lines)


def _chunk(path: str, lines: list[bytes], first_line: int) -> Chunk:
    from sklearn.datasets import load_svmlight_file  # slow to import

    try:
        try:
            X, y = load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)
        except ValueError:  # it takes only rising indices
            X, y = load_svmlight_file(io.BytesIO(b"\n".join(map(_sorted, lines))), zero_based=True)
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
    origin = Origin(path, first_line + records, _place)
    if (is_huge := np.isfinite(y) & (np.abs(y) >= 2**53)).any():
        raise ValueError(f"In {origin(int(is_huge.argmax()))}: the label has more digits than a float64 holds.")
    return Chunk(X, whole_if_possible(y), None, origin)


def _sorted(line: bytes) -> bytes:
    words = line.partition(b"#")[0].split()
    entries = sorted(words[1:], key=lambda entry: -1 if entry.startswith(b"qid") else int(entry.partition(b":")[0]))
    return b" ".join(words[:1] + entries)


def _place(line: int) -> str:
    return f"line {line}"
