"""Small, seeded versions of the simulations in paper/. Margins are several standard errors."""

import pickle

import numpy as np
import pytest

import reproduce
from summaries import (
    Measurement,
    compute_mean,
    compute_ratio,
    fit_exact_slope,
    fit_loglog_slope,
    fit_semilog_slope,
)

SMALL_PLAN = {
    "separation": [(dim, (40, 80, 120), 150) for dim in (3, 5)],
    "convergence": [(dim, (250, 2000, 16_000), (30, 20, 12)) for dim in (3, 5)],
    "small_balls": [(dim, 20_000, (0.3, 0.6), 3) for dim in (3, 5)],
    "curse": [(3, 1500, (3, 32), 3)],
    "eigengap": [(3, 1500, (0.5, 0.02), 8, 6)],
}
parametrize_dims = pytest.mark.parametrize("dim", [3, 5])
parametrize_tasks = pytest.mark.parametrize("task", ["regression", "density"])


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("paper")
    return output_directory, reproduce.reproduce_results(SMALL_PLAN, output_directory)


@pytest.fixture
def load_run(output):
    return lambda name, dim: pickle.loads((output[0] / f"{name}-{dim}.pickle").read_bytes())[1]


def test_the_page_has_a_marker_for_every_table_and_figure(output):
    output_directory, texts = output
    page = (reproduce.DOCS / "paper.md").read_text(encoding="utf-8")
    assert all(f"<!-- {name} -->\n|" in page and "nan" not in text for name, text in texts.items())
    figures = [path.name for path in output_directory.glob("*.png")]
    assert len(figures) == len(reproduce.FIGURES)
    assert all(f"images/{name}" in page for name in figures)


@parametrize_dims
def test_eigenvalues_separate(load_run, dim):
    run = load_run("separation", dim)
    decay = fit_semilog_slope(run["n"], compute_mean(run["crossed"]))
    assert decay.value == pytest.approx(-run["rate"], rel=0.6)


@parametrize_dims
def test_the_projector_converges_at_the_parametric_rate(load_run, dim):
    run = load_run("convergence", dim)
    assert fit_loglog_slope(run["n"], compute_mean(run["operator"])).value == pytest.approx(
        -1, abs=0.15
    )
    constant = np.nanmean((run["hilbert_schmidt"] * run["n"][:, None])[1:])
    assert constant == pytest.approx(run["projector_constant"], rel=0.25)


@parametrize_dims
@pytest.mark.parametrize(("name", "tolerance"), [("mass", 0.06), ("S", 0.003), ("Z", 0.003)])
def test_ratios_of_sums_tend_to_one(load_run, dim, name, tolerance):
    run = load_run("convergence", dim)
    assert compute_mean(run[f"{name}_ratio"]).value[-1] == pytest.approx(1, abs=tolerance)
    assert fit_loglog_slope(run["n"], compute_mean(run[f"{name}_deviation"])).value < -0.35


@parametrize_dims
def test_small_balls_grow_as_the_dimension(load_run, dim):
    run = load_run("small_balls", dim)
    assert fit_exact_slope(run["h"], run["fraction"]).mean() == pytest.approx(dim, abs=0.25)


@parametrize_dims
@parametrize_tasks
def test_estimating_the_projector_becomes_negligible(load_run, dim, task):
    run = load_run("convergence", dim)
    fraction = compute_ratio(run[f"{task}_gap"], run[f"{task}_pseudo"]).value
    assert fraction[-1] < min(fraction[0] / 3, 0.04)


@parametrize_dims
@parametrize_tasks
def test_the_rate_is_kept(load_run, dim, task):
    run = load_run("convergence", dim)
    for name in (task, f"{task}_pseudo"):
        assert fit_loglog_slope(run["n"], compute_mean(run[name])).value == pytest.approx(
            -4 / (4 + dim), abs=0.1
        )
    np.testing.assert_allclose(
        compute_mean(run[f"{task}_pseudo"]).value, run[f"{task}_formula"], rtol=0.25
    )


def test_only_unprojected_error_grows_with_dimension(load_run):
    run = load_run("curse", 3)
    plain, estimate = compute_mean(run["plain"]).value, compute_mean(run["estimate"]).value
    assert plain[0] == pytest.approx(estimate[0], rel=0.05)
    assert plain[1] > 4 * estimate[1]


def test_small_eigengap_raises_error_and_bootstrap_distance(load_run):
    run = load_run("eigengap", 3)
    cost = compute_ratio(run["estimate"], run["pseudo"]).value
    assert cost[0] < 1.3 and cost[1] > 2
    assert compute_mean(run["wider"]).value[1] < compute_mean(run["estimate"]).value[1]
    stability = compute_mean(run["bootstrap"]).take_root().value
    assert stability[0] < 0.1 and stability[1] > 0.3


def test_standard_errors_match_the_spread_of_their_estimates():
    rng, n = np.random.default_rng(0), np.array([10, 100, 1000])
    slopes, ratios = [], []
    for _ in range(400):
        denominator = rng.gamma(4, size=(3, 40)) / n[:, None]
        slopes.append(fit_loglog_slope(n, compute_mean(denominator)))
        ratios.append(
            compute_ratio(denominator * rng.gamma(9, size=(3, 40)), denominator).select(0)
        )
    for values, errors in (np.transpose(slopes), np.transpose(ratios)):
        assert errors.mean() == pytest.approx(values.std(), rel=0.15)
    assert str(Measurement(-1.0123, 0.0141)) == "-1.012 ± 0.014"
