import jax
import pytest


@pytest.fixture(scope="module")
def float64():
    """Exact answers are checked in float64. It is a context, so other tests still run as training does."""
    with jax.enable_x64():
        yield
