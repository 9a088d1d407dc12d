import jax
import numpy as np
import pytest

from surefoot.maths.conjugate_gradient import conjugate_gradient
from surefoot.maths.fisher import damped
from tests.maths.problems import G, H, close


@jax.jit
def solve(matrix, target, steps, damping=0.0):
    return conjugate_gradient(damped(lambda v: matrix @ v, damping), target, steps=steps)


@pytest.mark.parametrize(
    ("steps", "damping", "expected"),
    [(1, 0.0, [0.5, 0.5]), (2, 0.0, [2 / 7, 6 / 7]), (50, 0.0, [2 / 7, 6 / 7]), (50, 0.1, [0.291262, 0.776699])],
)
def test_iterates(steps, damping, expected):
    solution = solve(H, G, steps, damping)
    close(solution.x, expected)
    product = (H + damping * np.eye(2)) @ np.asarray(solution.x)
    close(solution.product, product, 1e-12)
    close(solution.residual, np.linalg.norm(G - product) / np.linalg.norm(G), 1e-12)


def test_a_zero_target_gives_zero():
    solution = solve(H, 0 * G, 50, 0.0)
    close([*solution.x, *solution.product, solution.residual], 0, 0)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_the_target_does_not_end_the_solve_early(scale):
    close(solve(H, scale * G, 50, 0.0).x / scale, [2 / 7, 6 / 7], 1e-12)


@pytest.mark.parametrize("matrix", [-H, 0 * H])
def test_it_stops_where_the_matrix_is_not_positive(matrix):
    close(solve(matrix, G, 50, 0.0).x, 0, 0)


def test_each_copy_under_vmap_stops_on_its_own():
    solutions = jax.vmap(solve, (None, 0, None))(H, np.array([0 * G, G]), 50)
    close(solutions.x, [[0, 0], [2 / 7, 6 / 7]], 1e-12)
