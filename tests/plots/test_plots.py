"""Plots draw the fitted model's own numbers, and raise clear errors for other input."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

from pcakernel_fast import (
    FixedProjector,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelRegressor,
    PCAProjector,
    plot,
)
from pcakernel_fast.datasets import make_curves

DATA = make_curves(200, grid=20, random_state=0)
X, Y = DATA.X, DATA.y
NAMES = ["cost $_$", r"$\unknown$ rate", "a$b$"]
LABELS = np.where(Y > 2.5, "high", "low")


@pytest.fixture
def ax():
    figure = Figure(figsize=(4, 3), dpi=40)
    yield figure.subplots()
    figure.draw_without_rendering()


def read_mesh(ax):
    """Return a map's values, and the coordinates of its cells' centers."""
    mesh = ax.collections[0]
    corners = np.asarray(mesh.get_coordinates())
    centers = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    return mesh.get_array().filled(np.nan).ravel(), centers


def read_map(ax, model, components=(0, 1)):
    """Return the values of a map over scores, and the rows at its cells' centers."""
    values, centers = read_mesh(ax)
    scores = np.tile(np.median(model.projector_.transform(X), axis=0), (len(centers), 1))
    scores[:, components] = centers
    return values, model.projector_.inverse_transform(scores)


def make_frame(column_count):
    """Return columns with large offsets, whose names are invalid as mathtext, and a target."""
    values = np.random.default_rng(1).uniform(1, 3, (300, 3))
    frame = pd.DataFrame(values * [100, 5, 1] + [2000, 0, 0], columns=NAMES)
    return frame.iloc[:, :column_count], np.sin(3 * values[:, 0]) + values[:, 2] / 3


def test_scree_shows_the_kept_fractions_and_the_next(ax):
    assert plot.plot_scree(PCAKernelDensity(3, bandwidth=1).fit(X), ax=ax) is ax
    expected = PCAProjector(4).fit(X).explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], expected, rtol=1e-5)


def test_components_are_curves_on_the_grid(ax):
    projector = FixedProjector(DATA.basis, grid=DATA.grid).fit(X)
    plot.plot_components(projector, max_components=2, ax=ax)
    assert np.array_equal([line.get_ydata() for line in ax.lines], DATA.basis[:2])
    assert np.array_equal(ax.lines[0].get_xdata(), DATA.grid)


def test_components_of_images_are_tiles(ax):
    projector = PCAProjector(3, grid=(np.arange(4), np.arange(5))).fit(X)
    plot.plot_components(projector, ax=ax)
    tiles = [image.get_array() for image in ax.images]
    assert np.array_equal(tiles, projector.components_.reshape(3, 4, 5))


def test_density_map_is_a_slice_of_the_density(ax):
    model = PCAKernelDensity(3).fit(X)
    plot.plot_density(model, components=(2, 0), resolution=12, ax=ax)
    values, samples = read_map(ax, model, (2, 0))
    np.testing.assert_allclose(values, model.pdf(samples), atol=1e-12)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("score 3", "score 1")


def test_prediction_map_shows_the_chosen_output(ax):
    model = PCAKernelRegressor(3, n_neighbors=20).fit(X, np.column_stack([Y, -Y]))
    plot.plot_prediction(model, output=1, resolution=12, ax=ax)
    values, samples = read_map(ax, model)
    np.testing.assert_allclose(values, model.predict(samples)[:, 1])


def test_class_map_shows_the_predicted_labels(ax):
    model = PCAKernelClassifier(2).fit(X, LABELS)
    plot.plot_prediction(model, resolution=12, ax=ax)
    values, samples = read_map(ax, model)
    assert np.array_equal(model.classes_[values.astype(int)], model.predict(samples))


@pytest.mark.parametrize(
    ("estimator_type", "y"), [(PCAKernelRegressor, Y), (PCAKernelClassifier, LABELS)]
)
def test_empty_balls_stay_blank_and_the_model_is_unchanged(ax, estimator_type, y):
    model = estimator_type(2, bandwidth=1.0, on_empty="raise").fit(X, y)
    before = pickle.dumps(model)
    plot.plot_prediction(model, resolution=12, ax=ax)
    values, samples = read_map(ax, model)
    assert pickle.dumps(model) == before
    assert np.array_equal(np.isnan(values), model.neighborhood(samples).count == 0)


@pytest.mark.parametrize(
    "settings",
    [{"n_components": 1}, {"n_components": None}, {"projector": PCAProjector(2, derivative=1)}],
)
def test_maps_of_other_projections_are_finite(ax, settings):
    plot.plot_density(PCAKernelDensity(**settings).fit(X), resolution=8, ax=ax)
    plot.plot_prediction(PCAKernelClassifier(**settings).fit(X, LABELS), resolution=8, ax=ax)
    drawn = [line.get_ydata() for line in ax.lines] or [ax.collections[0].get_array()]
    assert np.isfinite(drawn).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [StandardScaler()],
        ["passthrough", FunctionTransformer(np.log, np.exp), StandardScaler()],
        [StandardScaler().set_output(transform="pandas")],
    ],
)
def test_one_column_is_drawn_in_its_units_with_the_band(ax, steps):
    frame, y = make_frame(1)
    pipeline = make_pipeline(*steps, make_pipeline(PCAKernelRegressor())).fit(frame, y)
    plot.plot_prediction(pipeline, coverage=0.8, resolution=20, ax=ax)
    x, values = ax.lines[0].get_data()
    queries = pd.DataFrame({NAMES[0]: x})
    np.testing.assert_allclose(values, pipeline.predict(queries))
    markers, band = ax.collections
    np.testing.assert_allclose(np.sort(markers.get_offsets(), 0), np.sort(np.c_[frame, y], 0))
    inputs = pipeline[:-1].transform(queries) if steps else queries
    expected = pipeline[-1][-1].predict_interval(inputs, 0.8)
    np.testing.assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(expected))
    assert ax.get_xlabel() == NAMES[0]


@pytest.mark.parametrize(("row_count", "coverage"), [(1, 0.9), (4, 0.9), (50, None)])
def test_band_is_omitted_without_enough_rows_or_on_request(ax, row_count, coverage):
    model = PCAKernelRegressor().fit(X[:row_count, :1], Y[:row_count])
    assert len(plot.plot_prediction(model, coverage=coverage, ax=ax).collections) == 1


def test_band_has_gaps_at_empty_balls(ax):
    x = np.r_[np.linspace(0, 1, 50), np.linspace(3, 4, 50)]
    model = PCAKernelRegressor(bandwidth=0.2, on_empty="raise").fit(x[:, None], np.sin(9 * x))
    assert len(plot.plot_prediction(model, ax=ax).collections[1].get_paths()) == 2


@pytest.mark.parametrize("params", [{}, {"n_components": 1}, {"metric": "standardized"}])
def test_two_columns_are_drawn_in_their_units(ax, params):
    frame, y = make_frame(2)
    model = PCAKernelRegressor(**params).fit(frame, y)
    plot.plot_prediction(model, components=(1, 0), resolution=12, ax=ax)
    values, centers = read_mesh(ax)
    queries = pd.DataFrame(centers[:, ::-1], columns=frame.columns)
    np.testing.assert_allclose(values, model.predict(queries), atol=1e-9)
    np.testing.assert_allclose(
        np.sort(ax.collections[1].get_offsets(), 0), np.sort(frame, 0)[:, ::-1]
    )
    assert [ax.get_ylabel(), ax.get_xlabel()] == NAMES[:2]


def test_density_of_a_pipeline_is_drawn_over_its_input(ax):
    frame = make_frame(2)[0]
    pipeline = make_pipeline(StandardScaler(), PCAKernelDensity()).fit(frame)
    values, centers = read_mesh(plot.plot_density(pipeline, resolution=12, ax=ax))
    expected = np.exp(pipeline.score_samples(pd.DataFrame(centers, columns=frame.columns)))
    np.testing.assert_allclose(values, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "step", [PolynomialFeatures(include_bias=False), FunctionTransformer(np.log)]
)
def test_steps_without_an_inverse_give_the_units_of_the_last_step(ax, step):
    frame, y = make_frame(1)
    pipeline = make_pipeline(step, PCAKernelRegressor()).fit(frame.to_numpy(), y)
    plot.plot_prediction(pipeline, resolution=8, ax=ax)
    lower, upper = ax.get_xlim()
    assert lower < np.median(step.transform(frame.to_numpy())[:, 0]) < upper


@pytest.mark.parametrize("column_count", [1, 2])
def test_class_names_are_drawn_literally(ax, column_count):
    frame, y = make_frame(column_count)
    model = PCAKernelClassifier().fit(frame, np.where(y > 0.7, *NAMES[:2]))
    plot.plot_prediction(model, resolution=8, ax=ax).figure.draw_without_rendering()
    labels = ax.figure.axes[-1].get_yticklabels()
    assert [label.get_text() for label in labels] == model.classes_.tolist()


def test_components_are_labeled_with_the_column_names(ax):
    frame, y = make_frame(3)
    model = PCAKernelRegressor(2, bandwidth=1, metric=[0.01, 0.2, 3]).fit(frame, y)
    plot.plot_components(make_pipeline(model), ax=ax)
    expected = model.projector_.components_
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == NAMES


@pytest.mark.parametrize("name", plot.__all__)
def test_pipeline_of_wide_data_is_drawn_like_its_last_step(name):
    model = PCAKernelDensity(3) if name == "plot_density" else PCAKernelRegressor(3)
    pipeline = make_pipeline(StandardScaler(), model).fit(X, Y)
    first, second = (
        getattr(plot, name)(each, ax=Figure().subplots()) for each in (pipeline, model)
    )
    assert (first.axis(), first.get_xlabel()) == (second.axis(), second.get_xlabel())


def test_search_surface_marks_the_choice(ax):
    model = PCAKernelRegressor().fit(X, Y)
    plot.plot_search(model, ax=ax)
    chosen = [model.n_components_, model.bandwidth_ or model.n_neighbors_]
    assert ax.lines[0].get_xydata().tolist() == [chosen]
    assert chosen in np.vstack([cells.get_offsets() for cells in ax.collections]).tolist()


@pytest.mark.parametrize("estimator_type", [PCAKernelRegressor, PCAKernelDensity])
def test_search_over_radii_alone_is_a_curve(ax, estimator_type):
    model = estimator_type(2, bandwidth=[2, 4, 8]).fit(X, Y)
    radii, errors = plot.plot_search(model, ax=ax).lines[0].get_data()
    assert radii.tolist() == [2, 4, 8]
    assert radii[np.argmin(errors)] == model.bandwidth_
    assert errors.min() == model.cv_results_["error"].min()


@pytest.mark.parametrize(
    ("params", "expected_label"),
    [
        ({"bandwidth": [2, 4], "n_neighbors": 5}, "bandwidth"),
        ({"bandwidth": 2, "n_neighbors": [5, 9]}, "n_neighbors"),
    ],
)
def test_search_is_drawn_over_the_radius_that_varies(ax, params, expected_label):
    model = PCAKernelRegressor(2, **params).fit(X, Y)
    assert plot.plot_search(model, ax=ax).get_xlabel() == expected_label


def test_a_perfect_fit_can_be_drawn(ax):
    model = PCAKernelRegressor().fit(X, np.ones(len(X)))
    assert np.isfinite(plot.plot_search(model, ax=ax).axis()).all()


def test_without_axes_a_new_figure_is_created():
    pyplot.switch_backend("agg")
    first, second = (plot.plot_scree(PCAProjector(2).fit(X)).figure for _ in range(2))
    pyplot.close(first)
    pyplot.close(second)
    assert first is not second


@pytest.mark.parametrize("name", plot.__all__)
def test_unfitted_and_unsupported_objects_raise(name):
    unfitted = PCAKernelDensity() if name == "plot_density" else PCAKernelRegressor()
    with pytest.raises(NotFittedError):
        getattr(plot, name)(unfitted)
    with pytest.raises(TypeError, match="estimator"):
        getattr(plot, name)(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("components", (0, 0)),
        ("components", (0, 3)),
        ("components", 1),
        ("output", 1),
        ("coverage", 1),
        ("resolution", 1),
        ("resolution", 10**6),
        ("ax", "left"),
    ],
)
def test_invalid_arguments_are_named_and_open_no_figure(name, value):
    before = pyplot.get_fignums()
    with pytest.raises((ValueError, TypeError), match=name):
        plot.plot_prediction(PCAKernelRegressor(3, bandwidth=1).fit(X, Y), **{name: value})
    assert pyplot.get_fignums() == before


def test_missing_search_or_projector_raises():
    model = PCAKernelRegressor(None, bandwidth=1).fit(X, Y)
    with pytest.raises(ValueError, match="no search"):
        plot.plot_search(model)
    with pytest.raises(ValueError, match="no projector"):
        plot.plot_scree(model)


def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import pcakernel_fast.plot"
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr
