"""Ways to find the next step, for the one outer loop."""
