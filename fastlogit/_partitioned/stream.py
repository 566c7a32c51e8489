"""Parts that an iterator yields. The next one is read while the last is worked on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

from fastlogit._partitioned.parts import Change, Combine, Numbered, Parts, composed


@dataclass(frozen=True)
class StreamParts(Parts):
    """`start` begins a pass. What it yields must stay as it is while the next part is read."""

    start: Callable[[], Iterator[Any]]
    change: Change | None = None
    is_parsed: bool = False
    name, is_stream = "batch", True

    def mapped(self, change: Change) -> StreamParts:
        return replace(self, change=composed(self.change, change))

    def total(self, work: Change, combine: Combine) -> Any:
        work = composed(self.change, work)
        total = Numbered(self.name, 0, None)

        def add(part: Numbered) -> None:
            nonlocal total
            total = total.joined(part.changed(work), combine)

        # The source stays on the caller's thread: database cursors insist on that, and Ctrl-C reaches a blocked read.
        with ThreadPoolExecutor(1, "fastlogit-stream") as helper:
            pending: Future[None] | None = None
            for number, part in enumerate(self.start()):
                if pending:
                    pending.result()
                pending = helper.submit(
                    copy_context().run, add, Numbered(self.name, number, part, getattr(part, "origin", None))
                )
            if pending:
                pending.result()
        return total.value
