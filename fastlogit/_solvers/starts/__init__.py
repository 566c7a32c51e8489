"""Ways to get near the optimum before the outer loop. They only propose: exact passes decide."""
