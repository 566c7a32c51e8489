"""Results on disk: Markdown to read, JSON to process, each with the machine that produced them."""

import contextlib
import io
import json
import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .heat import ENTRY_HEADER, HEAT_HEADER, Heat
from .peers import PEERS, THREADS
from .processes import installed, interpreter_with, stream
from .workloads import ROWS_VARIABLE

PACKAGES = {peer.package for peer in PEERS.values()} | {"fastlogit", "statsmodels", "dask", "dask-ml"}


def markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(map(markdown_row, [header, ["---"] * len(header), *rows]))


def configuration() -> Iterator[str]:
    from fastlogit import show_config

    with contextlib.redirect_stdout(io.StringIO()) as text:
        show_config()
    yield text.getvalue().strip()


def cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", cpuinfo())
    vectors = {"avx512f": ", AVX-512", "avx2": ", AVX2"}
    widest = next((name for flag, name in vectors.items() if flag in cpuinfo().split()), "")
    return f"{model[1] if model else platform.processor()}{widest}, {THREADS} cores"


def environment() -> dict[str, Any]:
    printed, error = stream(configuration)
    present = {name for packages in installed().values() for name in packages.keys() & PACKAGES}
    return {
        "hardware": hardware(),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": {name: installed()[interpreter_with(name)][name] for name in sorted(present)},
        "show_config": error or printed[0],
        "max_rows": os.environ.get(ROWS_VARIABLE),
    }


def save(stem: Path, markdown: str, results: Any) -> None:
    """Write `stem`.md and `stem`.json."""
    machine = environment()
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    footer = f"{machine['hardware']}; {machine['system']}; {versions}.\n\n```text\n{machine['show_config']}\n```"
    if machine["max_rows"]:
        markdown = f"A trial on about {machine['max_rows']} rows of each data set. Do not quote it.\n\n{markdown}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(f"{markdown}\n\n{footer}\n", encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps({"environment": machine, "results": results}, indent=1))
    print(f"wrote {stem}.md and .json")


def save_heats(stem: Path, heats: list[Heat], remarks: Sequence[str]) -> None:
    """Print a line for each heat, and save those with a line for each entry."""
    parts = [markdown_table(HEAT_HEADER, (heat.cells() for heat in heats)), *remarks]
    print("", *parts, sep="\n\n")
    entries = ([heat.workload, *entry.cells()] for heat in heats for entry in [heat.ours, *heat.peers])
    parts.append(markdown_table(["workload", *ENTRY_HEADER], entries))
    save(stem, "\n\n".join(parts), [asdict(heat) | {"ratio": heat.ratio, "result": heat.verdict} for heat in heats])
