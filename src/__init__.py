"""The compiled kernels of fastlogit, one module for each instruction set."""
