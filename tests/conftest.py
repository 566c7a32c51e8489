import os

from hypothesis import HealthCheck, settings

# Before NumPy loads. Idle BLAS threads spin, and take the cores from the other workers' tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# HYPOTHESIS_PROFILE=explore draws new examples on each run; the default draws the same ones every time.
settings.register_profile("repeatable", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("explore", settings.get_profile("repeatable"), derandomize=False, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "repeatable"))
