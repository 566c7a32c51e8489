"""Objects that are costly to make, kept in a temporary file that has no name and that only this process reads."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MOST_IN_MEMORY = 1 << 23  # bytes; more go to the disk


class Spool:
    """It gives up, and is then not whole, if the disk fails or it would take half the free space."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MOST_IN_MEMORY)  # noqa: SIM115
        self._close = weakref.finalize(self, _close, self._file)
        self._ends = [0]

    @property
    def is_whole(self) -> bool:
        return self._close.alive

    def append(self, item: Any) -> None:
        if not self.is_whole:
            return
        try:
            self._file.seek(self._ends[-1])
            pickle.dump(item, self._file, protocol=5)
            self._file.flush()
            self._ends.append(size := self._file.tell())
            if size > MOST_IN_MEMORY and size > shutil.disk_usage(tempfile.gettempdir()).free:
                self._close()
        except OSError:
            self._close()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> Any:
        self._file.seek(self._ends[number])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _close(file: Any) -> None:
    with suppress(OSError):  # what a full disk left unwritten is not wanted
        file.close()
