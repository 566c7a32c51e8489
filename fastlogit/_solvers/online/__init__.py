"""First-order methods, which need no Hessian and prove nothing."""
