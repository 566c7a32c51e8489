"""The command line."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from . import cores, race, sweep, targets
from .cache import CACHE_VARIABLE
from .datasets import DATA_VARIABLE
from .peers import PEERS
from .processes import PYTHONS_VARIABLE
from .targets.figure import CAP_VARIABLE, DEFAULT_CAP
from .workloads import ROWS_VARIABLE, WORKLOADS


def _one_of(names: Collection[str], with_tolerance: bool = False) -> Callable[[str], str]:
    def check(text: str) -> str:
        if (text.partition("@")[0] if with_tolerance else text) not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
        return text

    return check


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--output", type=Path, default="build/bench", help="folder for results (%(default)s)")
    shared.add_argument("--cache", help=f"folder for data and optima (${CACHE_VARIABLE}, ~/.cache/fastlogit-bench)")
    shared.add_argument("--data-root", help=f"where Debian's data packages lie (${DATA_VARIABLE}, /usr/share)")
    shared.add_argument("--python", nargs="+", help=f"interpreters that hold more peers (${PYTHONS_VARIABLE})")

    parser = argparse.ArgumentParser("python -m bench", description="Benchmarks of fastlogit against its peers.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, description: str | None) -> argparse.ArgumentParser:
        return commands.add_parser(name, parents=[shared], help=description, description=description)

    racing = command("race", race.__doc__)
    racing.add_argument("names", nargs="*", type=_one_of(WORKLOADS), help=", ".join(WORKLOADS))
    who = racing.add_mutually_exclusive_group()
    who.add_argument("--peers", nargs="+", type=_one_of(PEERS, True), metavar="NAME[@TOL]", help=", ".join(PEERS))
    who.add_argument("--all-peers", dest="peers", action="store_const", const=list(PEERS), help="not only the leaders")
    who.add_argument("--ours-only", dest="peers", action="store_const", const=[], help="skip the peers")

    checking = command("targets", targets.__doc__)
    checking.add_argument("names", nargs="*", type=_one_of(targets.TARGETS), help=", ".join(targets.TARGETS))
    for subparser in racing, checking:
        subparser.add_argument("--cap", type=float, default=DEFAULT_CAP, help="seconds a contender gets (%(default)s)")
        subparser.add_argument("--max-rows", type=int, help="a quick trial on about this many rows of each data set")

    sweeping = command("sweep", sweep.__doc__)
    sweeping.add_argument("--seed", type=int, default=0, help="of the problems (%(default)s)")
    sweeping.add_argument("--count", type=int, default=30, help="how many to draw (%(default)s)")
    sweeping.add_argument("--only", type=int, nargs="+", help="the numbers of some of them")
    sweeping.add_argument("--ours-only", action="store_true", help="skip the peers")
    sweeping.add_argument("--cap", type=float, default=sweep.DEFAULT_CAP, help="seconds for a peer's fit (%(default)s)")

    scaling = command("cores", cores.__doc__)
    scaling.add_argument("names", nargs="*", type=_one_of(WORKLOADS), help=", ".join(WORKLOADS))
    return parser


def main() -> bool:
    parser = _parser()
    args = parser.parse_args()
    # The environment carries these settings to the contenders' processes.
    for variable, paths in [
        (CACHE_VARIABLE, args.cache and [args.cache]),
        (DATA_VARIABLE, args.data_root and [args.data_root]),
        (PYTHONS_VARIABLE, args.python),
    ]:
        if paths:
            os.environ[variable] = os.pathsep.join(map(os.path.abspath, paths))
    if getattr(args, "max_rows", None):
        os.environ[ROWS_VARIABLE] = str(args.max_rows)
    if args.command == "race":
        return race.main(args.names, args.peers, args.cap, args.output)
    if args.command == "targets":
        os.environ[CAP_VARIABLE] = str(args.cap)
        return targets.main(args.names, args.output)
    if args.command == "cores":
        return cores.main(args.names, args.output)
    return sweep.main(args.seed, args.only or range(args.count), args.cap, args.ours_only, args.output)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the contenders' processes end too
    sys.exit(0 if main() else 1)
