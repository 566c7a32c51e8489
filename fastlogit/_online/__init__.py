"""First-order methods, which need no Hessian."""
