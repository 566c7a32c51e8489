"""The estimators: scikit-learn's conventions over the solvers."""
