"""Results on disk: Markdown to read, JSON to process, each with the machine that produced them."""

import contextlib
import io
import json
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .peers import PEERS, THREADS
from .processes import collect, installed

PACKAGES = {peer.package for peer in PEERS.values()} | {"fastlogit", "numpy", "scipy", "statsmodels", "dask", "dask-ml"}


def markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(map(markdown_row, [header, ["---"] * len(header), *rows]))


def configuration() -> Iterator[str]:
    from fastlogit import show_config

    with contextlib.redirect_stdout(io.StringIO()) as text:
        show_config()
    yield text.getvalue().strip()


def environment() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions: dict[str, str] = {}
    for packages in installed().values():  # the first interpreter that has a package is the one that ran it
        versions = {name: packages[name] for name in packages.keys() & PACKAGES} | versions
    return {
        "hardware": f"{model[1] if model else platform.processor()}, {THREADS} cores",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": dict(sorted(versions.items())),
        "show_config": collect(configuration)[0],
    }


def save(stem: Path, markdown: str, results: Any) -> None:
    """Write `stem`.md and `stem`.json."""
    machine = environment()
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    footer = f"{machine['hardware']}; {machine['system']}; {versions}.\n\n```text\n{machine['show_config']}\n```"
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(f"{markdown}\n\n{footer}\n", encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps({"environment": machine, "results": results}, indent=1))
    print(f"wrote {stem}.md and .json")
