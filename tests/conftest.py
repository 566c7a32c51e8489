import os

from hypothesis import HealthCheck, settings

# HYPOTHESIS_PROFILE=explore draws new examples on each run; the default draws the same ones every time.
settings.register_profile("repeatable", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("explore", settings.get_profile("repeatable"), derandomize=False, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "repeatable"))
