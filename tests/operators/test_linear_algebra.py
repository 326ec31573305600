"""Factorizations and linear systems. Vectors are checked by what defines them, since a solver may
give them any sign."""

import pytest
import torch
from torch import linalg, nn
from torch.export import Dim

import ingot
from support import assert_matches_eager, assert_same, check, compile_model, export, run_ingot

DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]
ANY_MATRICES = ({0: Dim("batch", max=16), 1: Dim("m", max=40), 2: Dim("n", max=40)},)


def hard_matrices(m, n, dtype):
    """Well conditioned, rank-deficient, graded, clustered, sparse, tiny and huge."""

    def random(*shape):
        return torch.randn(*shape, dtype=dtype)

    k, limits = min(m, n), torch.finfo(dtype)
    left, right = linalg.qr(random(m, k)).Q, linalg.qr(random(n, k)).Q.mT
    band = torch.ones(m, n).tril(1).triu() * torch.randint(0, 2, (m, n))
    matrices = [
        random(m, n),
        random(m, k // 2) @ random(k // 2, n),
        left * torch.logspace(0, -20, k) @ right,
        left @ right,
        random(m, n) * torch.logspace(-30, 0, n),
        random(m, n) * (torch.rand(m, n) < 0.1),
        random(m, n) * limits.tiny * 2**30,
        random(m, n) * (limits.max / 2**10),
        *(x.to(dtype) for x in (band, torch.eye(m, n), torch.ones(m, n), torch.zeros(m, n))),
    ]
    return torch.stack(matrices)


def assert_near(got, want, matrices):
    """Within a few roundings for each row and column, relative to each matrix's largest element."""
    assert got.shape == want.shape
    allowed = 4 * sum(matrices.shape[1:]) * torch.finfo(matrices.dtype).eps
    if got.numel():
        scale = matrices.abs().amax((1, 2))
        assert ((got - want).abs().flatten(1).amax(1) <= allowed * scale).all()


def assert_orthonormal(columns):
    identity = torch.eye(columns.shape[-1], dtype=columns.dtype).expand(len(columns), -1, -1)
    assert_near(columns.mH @ columns, identity, torch.ones_like(columns))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_factors_of_hard_matrices_of_any_shape(dtype, target):
    def factors(a):
        square = a[:, : a.shape[2], : a.shape[1]]
        svds = linalg.svd(a, full_matrices=False), linalg.svd(a), linalg.svdvals(a)
        return *svds, linalg.qr(a), linalg.qr(a, "complete"), linalg.eigh(square), square

    example = (hard_matrices(5, 3, dtype),)
    library = compile_model(factors, [example], via="capture", dynamic=ANY_MATRICES, target=target)
    for m, n in [(5, 3), (3, 5), (1, 1), (1, 4), (4, 1), (2, 2), (3, 3), (21, 18), (17, 40)]:
        a, k = hard_matrices(m, n, dtype), min(m, n)
        reduced, complete, values, *qrs, (eigenvalues, vectors), square = library(a)
        assert_near(values, linalg.svdvals(a), a)
        assert (complete.U.shape[2], complete.Vh.shape[1]) == (m, n)
        for u, s, vh in (reduced, complete):
            assert_near(s, values, a)
            assert_near(u[..., :k] * s[:, None] @ vh[:, :k], a, a)
            assert_orthonormal(u)
            assert_orthonormal(vh.mH)
        for (q, r), mode in zip(qrs, ("reduced", "complete"), strict=True):
            assert_near(q @ r, a, a)
            assert_orthonormal(q)
            assert torch.equal(r, r.triu())
            assert_same((q[0], r[0]), linalg.qr(a[0], mode))  # with LAPACK's signs
        strict = square.tril(-1)
        hermitian = strict + strict.mH + square.diagonal(0, 1, 2).real.diag_embed()
        assert_near(eigenvalues, linalg.eigvalsh(square), hermitian)
        assert_near(vectors * eigenvalues[:, None] @ vectors.mH, hermitian, hermitian)
        assert_orthonormal(vectors)


def derived(a, sides):
    gram = a.mH @ a + torch.eye(a.shape[-1])
    u, s, v = torch.svd(a)
    return (
        (u * s[..., None, :] @ v.mH, torch.svd(a, compute_uv=False)),
        (linalg.eigvalsh(gram + gram.tril(-1), "U"), linalg.qr(a, "r")),
        (linalg.pinv(a), a.pinverse(), linalg.pinv(gram, hermitian=True)),
        (linalg.pinv(a, rtol=0.5), linalg.pinv(a, atol=torch.tensor([0.0, 1.5]))),
        (linalg.matrix_rank(a[..., [0, 1, 0]]), linalg.matrix_rank(gram, 4.0, hermitian=True)),
        (linalg.matrix_norm(a, "nuc"), linalg.norm(a, -2, (2, 0)), linalg.cond(a)),
        (linalg.solve(gram, a.mH @ sides), linalg.inv(gram), linalg.cholesky(gram, upper=True)),
        (linalg.det(gram - 3), linalg.slogdet(gram - 3), linalg.matrix_power(gram, -3)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize("is_decomposed", [False, True])
def test_what_follows_from_factors(dtype, is_decomposed, target):
    inputs = [[torch.randn(2, 6, n, dtype=dtype) for n in (3, 2)] for _ in range(2)]
    program = export(derived, inputs[0])
    program = program.run_decompositions() if is_decomposed else program
    assert_matches_eager(ingot.compile(program, target), derived, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
def test_least_squares(dtype, target):
    def fits(a, sides):
        drivers = (None, "gelsd", "gelss")
        return [linalg.lstsq(a, y, driver=name) for name in drivers for y in (sides, sides[:, 0])]

    def system(m, n, rank):
        a = torch.randn(m, rank, dtype=dtype)
        return a[:, torch.arange(n) % rank], torch.randn(m, 2, dtype=dtype)

    m = Dim("m", max=50)
    inputs = [system(7, 3, 3), system(50, 6, 6), system(9, 4, 2), system(3, 5, 5)]
    dynamic = ({0: m, 1: Dim("n", max=6)}, {0: m})
    check(fits, *inputs, via="capture", dynamic=dynamic, target=target)


def test_residuals_of_a_batch(target):
    def fit(a, sides):
        return linalg.lstsq(a, sides, driver="gelsd")

    a, sides = torch.randn(2, 5, 3), torch.randn(2, 5, 2)
    deficient = (a[..., [0, 1, 0]], sides)
    check(fit, (a.mT, sides[:, :3]), via="capture", target=target)
    check(lambda *x: fit(*x).solution, (a, sides), deficient, via="capture", target=target)
    with pytest.raises(ingot.RunError, match="only if every matrix is of full rank"):
        check(fit, (a, sides), via="capture", target=target)(*deficient)


def test_vectors_that_nobody_uses_are_not_computed(tmp_path):
    program = export(lambda a: (linalg.svdvals(a), linalg.eigvalsh(a)), (torch.eye(3),))
    torch.export.save(program.run_decompositions(), tmp_path / "m.pt2")
    text = run_ingot("inspect", tmp_path / "m.pt2", "--dump-after", "simplify").stdout
    assert "into singular sizes [0, 0]" in text and "into eigen sizes [0, 0]" in text


def test_a_long_column_loses_no_digits(target):
    a = torch.rand(200_000, 2) + torch.tensor([100.0, 0.0])
    values = compile_model(linalg.svdvals, [(a,)], target=target)(a)
    torch.testing.assert_close(values[0], linalg.svdvals(a.double())[0].float(), rtol=1e-6, atol=0)


def test_empty_matrices(target):
    def factors(a):
        return linalg.svd(a, False), linalg.qr(a), linalg.pinv(a), linalg.matrix_rank(a)

    for shape in [(0, 3), (2, 3, 0), (0, 3, 3)]:
        check(factors, (torch.zeros(shape),), target=target)


@pytest.mark.parametrize(
    ("function", "element", "message"),
    [
        (linalg.pinv, "nan", "a matrix with a NaN"),
        (linalg.eigh, "inf", "not finite has no eigenvalues"),
        (linalg.inv, "0", "singular"),
        (linalg.cholesky, "-1", "not positive definite"),
    ],
)
def test_what_eager_raises_for_is_a_status(function, element, message, target):
    a = torch.ones(3, 3) * float(element)
    library = ingot.compile(export(function, (torch.eye(3),)).run_decompositions(), target)
    with pytest.raises(torch.linalg.LinAlgError):
        function(a)
    with pytest.raises(ingot.RunError, match=message):
        library(a)


def test_failures_that_eager_reports_in_results(target):
    def reports(a, wild):
        infos = linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.solve_ex(a[1], a).info
        return *infos, linalg.svdvals(wild), linalg.qr(wild).R.isfinite().all(-1).all(-1)

    a = torch.tensor([[1.0, 2, 3], [1, 0, 3], [1, 2, -3]]).diag_embed()
    wild = torch.randn(2, 3, 3)
    wild[0, 2, 0] = torch.inf
    check(reports, (a, wild), target=target)


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.rand(4, 9))

    def forward(self, bands):
        variances, axes = linalg.eigh(self.filters @ self.filters.T)
        bands = axes * variances @ axes.T @ linalg.qr(self.filters).Q @ bands
        return (linalg.pinv(self.filters) @ bands).relu(), linalg.lstsq(self.filters, bands)[0]


def test_factors_of_constants_are_folded(tmp_path, target):
    model, inputs = Projection(), (torch.rand(4, 5),)
    check(model, inputs, via="capture", target=target)
    ingot.capture(model, [inputs]).save(tmp_path / "m.ingot")
    for stage, is_there in (("decompose", True), ("simplify", False)):
        text = run_ingot("inspect", tmp_path / "m.ingot", "--dump-after", stage).stdout
        assert ("= factor(" in text) == ("check(" in text) == is_there


def test_nearest_rotation(target):
    def rotation(points, moved):
        u, strengths, vh = linalg.svd(points.T @ moved)
        return u @ vh, strengths

    clouds = [torch.randn(12, 3) for _ in range(3)]
    inputs = [(points, points.roll(1, 1) + torch.randn(12, 3) / 10) for points in clouds]
    check(rotation, *inputs, via="capture", target=target)


def test_whitening_and_a_fit(target):
    def fit(x, targets):
        variances, axes = linalg.eigh(x.T @ x / len(x))
        white = x @ (axes * variances.rsqrt()) @ axes.T
        return white, linalg.lstsq(white, targets).solution

    check(fit, (torch.randn(20, 4), torch.randn(20, 2)), via="capture", target=target)


def test_a_beamformer(target):
    smooth = nn.Conv1d(2, 2, 3, dtype=torch.cfloat).requires_grad_(False)

    def beam(spectra, steering):
        weights = linalg.solve(spectra @ spectra.mH + torch.eye(3), steering)
        return smooth((weights.mH @ spectra).transpose(0, 1))

    inputs = [torch.randn(2, 3, frames, dtype=torch.cfloat) for frames in (10, 1)]
    check(beam, tuple(inputs), via="capture", target=target)
