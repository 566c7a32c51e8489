# The kernels that only inference needs.
