"""Models of the Hessian that are quick to solve with."""
