"""What this installation runs on."""

from importlib.metadata import version

from fastlogit import _native, _threads


def show_config() -> None:
    """Print the instruction set and the number of threads in use.

    The environment variables `FASTLOGIT_ISA` (read at import) and `OMP_NUM_THREADS` change them.
    """
    print(f"fastlogit {version('fastlogit')}")
    print(f"instruction set: {_native.ISA} (the builds that run here: {', '.join(_native.SUPPORTED)})")
    print(f"threads: {_threads.thread_count()}")
