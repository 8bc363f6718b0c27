import numpy as np
import pytest

import whimbrel
from graphs import assert_close, normal, run_op

CASES = [
    ("bhid,bhjd->bhij", (2, 3, 17, 8), (2, 3, 19, 8)),
    ("abc,cde->abde", (2, 5, 7), (7, 3, 4)),
    ("ki,kj", (5, 3), (5, 4)),
    ("ij,jk->ki", (3, 4), (4, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...i->...", (3, 2, 3)),
    ("iij,jkk->ik", (3, 3, 4), (4, 2, 2)),
    ("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 5), (5,)),
    ("i,j,k->kij", (2,), (3,), (4,)),
    ("bi,bi->b", (4, 9), (4, 9)),
    ("ij,ij->j", (1, 3), (4, 3)),
    (",ij->", (), (2, 3)),
    ("aB", (2, 3)),
    ("ij,jk", (2, 0), (0, 3)),
    ("ij,jk", (0, 2), (2, 3)),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
def test_einsum_matches_numpy(case, dtype):
    equation, *shapes = case
    arrays = [np.asarray(np.abs(normal(*shape, seed=i)) * 9).astype(dtype) for i, shape in enumerate(shapes)]
    assert_close(run_op("Einsum", *arrays, equation=equation), np.einsum(equation, *arrays))


@pytest.mark.parametrize("seed", range(100))
def test_random_equations_match_numpy(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", rng.integers(1, 5, 5), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(0, 5))) for _ in range(rng.integers(1, 5))]
    output = "".join(label for label in rng.permutation(sorted(set("".join(terms)))) if rng.random() < 0.6)
    arrays = [rng.integers(-3, 4, [sizes[label] for label in term]).astype(np.float32) for term in terms]
    equation = f"{','.join(terms)}->{output}"
    assert_close(run_op("Einsum", *arrays, equation=equation), np.einsum(equation, *arrays))


@pytest.mark.parametrize("equation", ["ij,jk", "i.j", "ij->ii", "ij->k", "i1", "......", "ijk", "ii"])
def test_an_equation_that_does_not_fit_is_an_error(equation):
    with pytest.raises((whimbrel.InvalidModel, whimbrel.InvalidArgument), match=r"equation|diagonal"):
        run_op("Einsum", normal(2, 3), equation=equation)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 9, 9), (2, 0, 0), (0, 2, 2)])
def test_determinants_match_numpy(shape):
    x = normal(*shape, dtype=np.float64)
    assert_close(run_op("Det", x), np.linalg.det(x), 1e-12)


def test_a_singular_matrix_has_determinant_zero():
    assert run_op("Det", np.ones((3, 3), np.float32)) == 0
