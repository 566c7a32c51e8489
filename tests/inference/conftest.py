import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The independent answers take many small products, between which more threads would only spin."""
    with threadpool_limits(1, "blas"):
        yield
