"""fastlogit's benchmarks. Run `python -m bench --help` from the project's root.

Every figure is a ratio of timings taken side by side, and every timed answer is checked in NumPy.
"""
