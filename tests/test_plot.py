"""Each display plots the values that it documents."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sklearn_caprbm import CapsuleRBM, ConvolutionalRBM, DeepBeliefNetwork, plot

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def rbm(binary):
    """A model whose gates and units both have weights."""
    rbm = CapsuleRBM(8, capsule_size=3, n_iter=10, random_state=0)
    return rbm.fit(binary, X_val=binary[:20])


@pytest.fixture
def table(rng):
    days = pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(99, size=200), "D")
    # Matplotlib would parse "$a$" as mathtext.
    columns = {"size": rng.normal(size=200), "kind": rng.choice(["$a$", "bb"], 200)}
    return pd.DataFrame(columns | {"day": days}).mask(rng.random((200, 3)) < 0.1)


def make_convolutional_rbm(input_shape=None):
    return ConvolutionalRBM(2, input_shape=input_shape, n_iter=1, random_state=0)


def get_y_labels(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_activity_spectrum_groups_rows_by_class(rbm, binary):
    y = np.array(["b", "a", "b", "a"])
    display = plot.ActivitySpectrumDisplay.from_estimator(rbm, binary[:4], y)
    expected = rbm.transform(binary[[1, 3, 0, 2]])[:, display.gate_order_]
    assert_allclose(display.im_.get_array(), expected)
    assert get_y_labels(display.ax_) == ["a", "b"]


def test_image_grid_shows_reconstructions_below_inputs(rbm, binary):
    _, ax = plt.subplots()
    display = plot.ImageGridDisplay.from_estimator(rbm, binary[:3], ax=ax)
    image = display.im_.get_array()
    assert display.ax_ is ax
    assert_array_equal(image[:8, 9:17], binary[1].reshape(8, 8))
    assert_allclose(image[9:, 9:17], rbm.reconstruct(binary[1:2]).reshape(8, 8))


def test_image_grid_uses_and_requires_image_shape(rbm):
    display = plot.ImageGridDisplay.from_estimator(rbm, n_samples=4, image_shape=(4, 16))
    assert display.im_.get_array().shape == (9, 33)
    with pytest.raises(ValueError, match="image_shape"):
        plot.ImageGridDisplay(np.ones((2, 5))).plot()


def test_filter_images_are_grouped_by_gate(estimator_class, binary):
    rbm = estimator_class(8, n_iter=3, random_state=0).fit(binary)
    display = plot.FilterDisplay.from_estimator(rbm, gates=[5])
    assert display.kind == "image"
    assert display.colorbar_.mappable is display.im_
    last_tile = display.im_.get_array()[:, -8:].ravel()
    assert np.corrcoef(last_tile, rbm.components_[5, -1])[0, 1] == pytest.approx(1)


def test_projective_fields_sum_to_the_reconstruction(rbm, binary):
    fields = plot.ProjectiveFieldDisplay.from_estimator(rbm, binary[:1]).fields
    logits = rbm.transform(binary[:1]) @ fields + rbm.intercept_visible_
    assert_allclose(expit(logits), rbm.reconstruct(binary[:1]))


@pytest.mark.parametrize("output", ["gates", "units", "both"])
def test_projective_field_of_an_upper_gate_with_one_input(make_rbm, binary, output):
    def compute_fields(estimator, **kwargs):
        return plot.ProjectiveFieldDisplay.from_estimator(
            estimator, binary, **kwargs
        ).fields

    dbn = DeepBeliefNetwork([make_rbm(output=output), make_rbm()]).fit(binary)
    lower, upper = dbn.layers_
    weights = np.zeros(upper.components_.shape)
    weights[5, 0, -1] = 1
    upper.components_ = weights
    lower_fields, upper_fields = compute_fields(dbn, layer=0), compute_fields(dbn)
    assert_allclose(lower_fields, compute_fields(lower))
    actual = upper_fields[5]
    expected = lower_fields[-1] if output == "gates" else lower.components_[-1, -1]
    assert_allclose(actual / actual.max(), expected / expected.max(), atol=1e-6)
    assert not upper_fields[:5].any()


def test_decomposition_shows_the_active_gates(rbm, binary):
    display = plot.DecompositionDisplay.from_estimator(rbm, binary[0])
    assert rbm.output == "gates"
    assert set(display.gates) == set(np.flatnonzero(rbm.transform(binary[:1]) > 0.5))


def test_training_curve_shows_the_history(rbm):
    lines = plot.TrainingCurveDisplay.from_estimator(rbm).ax_.lines
    assert_array_equal(lines[1].get_ydata(), rbm.history_["validation_error"])


def test_named_columns_are_bars_even_if_their_count_is_a_square(make_rbm, binary):
    rbm = make_rbm().fit(pd.DataFrame(binary[:, 20:45]).add_prefix("word"))
    rbm.components_[2] = 0
    rbm.components_[2, :, 7] = -9
    display = plot.FilterDisplay.from_estimator(rbm)
    ax = display.axes_[0]
    assert (display.kind, ax.get_title(), get_y_labels(ax)[0]) == (
        "bars",
        "gate 2",
        "word7",
    )
    assert ax.patches[0].get_width() < -6
    assert plot.FilterDisplay.from_estimator(rbm, image_shape=(5, 5)).kind == "image"


def test_feature_names_label_the_bars(rbm):
    names = [f"w{j}" for j in range(64)]
    (ax,) = plot.FilterDisplay.from_estimator(rbm, gates=[0], feature_names=names).axes_
    assert set() < set(get_y_labels(ax)) <= set(names)
    with pytest.raises(ValueError, match="64 names"):
        plot.FilterDisplay.from_estimator(rbm, feature_names=names[1:])


def test_bars_show_numeric_slopes_and_category_weights(make_rbm, table):
    rbm = make_rbm().fit(table)
    is_size, is_kind = rbm.input_features_ == 0, rbm.input_features_ == 1
    rbm.components_[...] = 0
    rbm.components_[0][:, is_size] = 5 - rbm.input_values_[is_size].astype(float)
    rbm.components_[0][:, is_kind] = [7, 11]
    (ax,) = plot.FilterDisplay.from_estimator(rbm, gates=[0]).axes_
    widths = dict(
        zip(get_y_labels(ax), (bar.get_width() for bar in ax.patches), strict=True)
    )
    assert widths.pop("size") == pytest.approx(-1.2, abs=0.4)
    assert widths == pytest.approx({"kind = $a$": -2, "kind = bb": 2, "day": 0})
    for display_class in (plot.ProjectiveFieldDisplay, plot.DecompositionDisplay):
        assert display_class.from_estimator(rbm, table[:1]).kind == "bars"


def test_token_columns_are_a_sequence_logo(make_rbm, rng):
    rbm = make_rbm().fit(pd.DataFrame(rng.choice(list("ACGT"), (100, 9))))
    rbm.components_[...] = 0
    rbm.components_[0, 0, (rbm.input_features_ == 6) & (rbm.input_values_ == "G")] = 4
    (ax,) = plot.FilterDisplay.from_estimator(rbm, gates=[0]).axes_
    boxes = [path.get_extents() for path in ax.collections[0].get_paths()]
    assert_allclose([box.x0 for box in boxes], 5.55)
    assert_allclose(sorted(box.height for box in boxes), [1, 1, 1, 3])


def test_column_distributions_of_real_and_generated_rows(make_rbm, table):
    rbm = make_rbm(algorithm="cd").fit(table)
    display = plot.ColumnDistributionDisplay.from_estimator(rbm, table, n_samples=100)
    display.figure_.canvas.draw()
    assert [ax.get_title() for ax in display.axes_] == list(table)
    size_ax, kind_ax, _ = display.axes_
    for frame, bars, histogram in zip(
        (table, display.drawn), kind_ax.containers, size_ax.patches, strict=True
    ):
        fractions = frame["kind"].value_counts(normalize=True)[get_y_labels(kind_ax)]
        assert_allclose([bar.get_width() for bar in bars], fractions)
        (heights, edges, _), sizes = histogram.get_data(), frame["size"].dropna()
        assert_allclose(heights, np.histogram(sizes, edges)[0] / len(sizes))


def test_column_distributions_select_columns_by_name_or_index(table):
    display = plot.ColumnDistributionDisplay(table, table, columns=["day", 0]).plot()
    assert [ax.get_title() for ax in display.axes_] == ["day", "size"]


def test_rgb_filters_gate_maps_and_reconstructions(rng):
    X = rng.random((20, 6 * 5 * 3))
    rbm = make_convolutional_rbm((6, 5, 3)).fit(X)
    image = plot.FilterDisplay.from_estimator(rbm, gates=[1]).im_.get_array()
    second_filter = rbm.components_[1, 1].reshape(3, 3, 3) / abs(rbm.components_[1]).max()
    assert_allclose(image[:, 4:], (second_filter + 1) / 2)
    image = plot.GateMapDisplay.from_estimator(rbm, X[0], gates=[1]).im_.get_array()
    assert_allclose(
        image, rbm.set_params(grid=None).transform(X[:1]).reshape(4, 3, 2)[..., 1]
    )
    assert plot.ImageGridDisplay.from_estimator(rbm, X[:2]).im_.get_array().shape[2] == 3


def test_filters_of_real_sequences_are_lines(rng):
    rbm = make_convolutional_rbm((12, 2)).fit(rng.random((20, 24)))
    display = plot.FilterDisplay.from_estimator(rbm, gates=[1])
    (ax,) = display.axes_
    assert display.figure_.get_suptitle() == "1 of 2 gates"
    assert [text.get_text() for text in ax.get_legend().texts] == ["channel 0", "channel 1"]
    assert_allclose(ax.lines[2].get_ydata(), rbm.components_[1, 0, 1::2])


def test_filters_of_token_sequences_are_logos(rng):
    X = rng.choice(list("ACGT"), (20, 12))
    rbm = make_convolutional_rbm().fit(X)
    display = plot.FilterDisplay.from_estimator(rbm)
    assert (display.kind, display.terms[5]) == ("logo", ("1", "C"))
    assert plot.GateMapDisplay.from_estimator(rbm, X[0]).im_.get_array().shape == (2, 10)
    with pytest.raises(ValueError, match="sequences, not images"):
        plot.ImageGridDisplay.from_estimator(rbm)


def test_filters_with_many_channels_or_three_categories_are_heatmaps(rng):
    for input_shape, X in [
        ((8, 12), rng.random((20, 96))),
        ((6, 7, 1), rng.choice(list("xo."), (20, 42))),
    ]:
        display = plot.FilterDisplay.from_estimator(
            make_convolutional_rbm(input_shape).fit(X)
        )
        assert (display.kind, display.im_.get_array().ndim) == ("image", 2)
        assert display.colorbar_.ax.get_ylabel() == "weight / peak"
