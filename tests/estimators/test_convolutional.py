"""`ConvolutionalRBM` on binary images and token sequences, and its shape parameters."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from data_helpers import fit_in_chunks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm import ConvolutionalRBM, DeepBeliefNetwork, RBMClassifier, SubspaceRBM
from sklearn_caprbm.exceptions import UnknownCategoryWarning

make_model = partial(ConvolutionalRBM, n_components=8, n_iter=2, random_state=0)
make_image_model = partial(make_model, input_shape=(12, 12, 1))


def make_bars(rng, n_rows):
    """Return 12 x 12 images of one bar at a random position, and whether it is vertical."""
    images, y = np.zeros((n_rows, 12, 12)), rng.integers(0, 2, n_rows)
    positions = rng.integers(1, 8, (n_rows, 2))
    for image, is_vertical, (i, j) in zip(images, y, positions, strict=True):
        (image.T if is_vertical else image)[i, j : j + 4] = 1
    return images.reshape(n_rows, -1), y


def test_filters_recover_planted_motifs(rng):
    motifs, X = ("GATTAC", "CCGTAG"), rng.choice(list("ACGT"), (200, 24))
    for row, motif, start in zip(X, motifs * 100, rng.integers(19, size=200), strict=True):
        row[start : start + 6] = list(motif)
    rbm = make_model(n_components=16, kernel_size=8, n_iter=150).fit(X)
    filters = rbm.components_.reshape(-1, *rbm.kernel_shape_)
    consensus = ["".join(tokens) for tokens in rbm.input_values_[filters.argmax(axis=2)]]
    for motif in motifs:
        assert any(motif in sequence for sequence in consensus)


def test_features_and_fine_tuning_generalize_to_new_positions(rng):
    (X, y), (X_test, y_test) = make_bars(rng, 30), make_bars(rng, 100)
    assert LogisticRegression().fit(X, y).score(X_test, y_test) < 0.95
    rbm = make_image_model(n_components=16, n_iter=80, grid=1)
    classifier = LogisticRegression(alpha=0.01).fit(rbm.fit_transform(X), y)
    assert classifier.score(rbm.transform(X_test), y_test) > 0.95
    classifier = RBMClassifier(rbm.set_params(n_iter=20), max_updates=50, random_state=0)
    assert classifier.fit(X, y).score(X_test, y_test) > 0.95


def test_feature_maps_are_equivariant_to_translation(rng):
    X, _ = make_bars(rng, 20)
    rbm = make_image_model(grid=None, n_iter=50).fit(X)
    X_shifted = np.roll(X.reshape(-1, 12, 12), 1, axis=2).reshape(20, -1)
    maps, shifted_maps = (
        rbm.transform(images).reshape(20, *rbm.output_shape_) for images in (X, X_shifted)
    )
    assert_allclose(shifted_maps[:, :, 1:], maps[:, :, :-1])
    assert np.ptp(maps, axis=2).max() > 1e-3


def test_inverse_transform_of_full_maps_is_the_reconstruction(rng):
    X, _ = make_bars(rng, 20)
    rbm = make_image_model(grid=None, output="both").fit(X)
    assert_allclose(rbm.inverse_transform(rbm.transform(X)), rbm.reconstruct(X))


def test_sparse_input_equals_dense_input(rng):
    X, _ = make_bars(rng, 20)
    expected = make_image_model().fit_transform(X)
    assert_allclose(make_image_model().fit_transform(sparse.csr_array(X)), expected)


def test_stack_samples_have_the_mean_intensity_of_the_images(rng):
    X, _ = make_bars(rng, 50)
    layers = [make_image_model(n_iter=40), make_model(n_iter=20)]
    stack = DeepBeliefNetwork([*layers, SubspaceRBM(16, n_iter=50)], random_state=0).fit(X)
    assert stack.sample(50, n_steps=20).mean() == pytest.approx(X.mean(), rel=0.5)


def test_stacked_layer_infers_its_input_shape(rng):
    X, y = make_bars(rng, 20)
    layers = [make_image_model(), make_model(n_components=5), SubspaceRBM(4, n_iter=2)]
    stack = DeepBeliefNetwork(layers, random_state=0).fit(X).partial_fit(X)
    assert [layer.output_shape_ for layer in stack.layers_[:2]] == [(5, 5, 8), (3, 3, 5)]
    features = stack.transform(X)
    assert features.shape == (20, 4)
    for rows in (
        stack.reconstruct(X),
        stack.sample(20, n_steps=2),
        stack.inverse_transform(features),
    ):
        assert rows.shape == X.shape
    classifier = RBMClassifier(stack, max_updates=5, random_state=0).fit(X, y)
    loaded = pickle.loads(pickle.dumps(classifier))
    assert_array_equal(loaded.predict_proba(X), classifier.predict_proba(X))


def test_all_positions_share_one_alphabet(rng):
    X = pd.DataFrame(rng.choice(list("CGT"), (50, 10)))
    X.loc[0, 3], X[9] = "A", None
    rbm = make_model().fit(X)
    imputed = rbm.impute(X)
    assert rbm.input_values_.tolist() == list("ACGT") * 10
    assert set(imputed[9]) <= set("ACGT")
    assert imputed.iloc[:, :9].equals(X.iloc[:, :9])


def test_token_order_is_stable_when_the_encoder_is_refitted():
    rbm = make_model(kernel_size=2)
    for sequence in "TTTT", "GTTC", "ACGT":
        rbm.partial_fit([list(sequence)] * 5)
    assert rbm.input_values_.tolist() == list("TCGA") * 4


def test_late_tokens_are_learned_at_every_position(rng):
    alphabet, codes = list("CGTAB"), rng.integers(0, 3, (440, 12))
    for row, start in zip(codes[40:], rng.integers(0, 6, 400), strict=True):
        row[start : start + 2] = 3, 4
    X, rbm = np.take(alphabet, codes), make_model(kernel_size=3, n_components=16, n_iter=40)
    fit_in_chunks(rbm.partial_fit(X[:40]), X[40:], 100)
    assert sorted(rbm.input_values_[:5]) == sorted(alphabet)
    assert rbm.input_values_.tolist() == rbm.input_values_[:5].tolist() * 12
    X_test = X[:20].copy()
    X_test[:, 8] = alphabet[3]  # training has this token only at positions 0 to 5
    values, probabilities = rbm.conditional_proba(X_test, 9)
    assert values[probabilities.mean(axis=0).argmax()] == alphabet[4]


def test_intensities_after_binary_images_do_not_reinitialize_the_model(rng):
    X, _ = make_bars(rng, 40)
    rbm = make_image_model(visible="bernoulli").fit(X)
    n_updates = rbm.n_updates_
    assert rbm.partial_fit(rng.random((10, 144))).n_updates_ > n_updates


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"input_shape": (10, 10, 1)}, r"\(10, 10, 1\) has 100 values, but X has 144"),
        ({"input_shape": (12, 12)}, r"write \(12, 12, 1\)"),
        ({"input_shape": (1, 12, 12)}, "channels last"),
        ({"input_shape": (144,)}, "length, channels"),
        ({"kernel_size": 13}, "larger than the input"),
        ({"stride": 4}, "larger than the kernel"),
        ({"grid": (2, 11)}, "larger than the feature maps"),
        ({"kernel_size": 4}, "cannot change"),
    ],
)
def test_invalid_shape_raises_and_leaves_the_model_unchanged(rng, params, message):
    X, _ = make_bars(rng, 10)
    rbm = make_image_model().fit(X)
    expected, valid_params = rbm.transform(X), rbm.get_params()
    with pytest.raises(ValueError, match=message):
        rbm.set_params(**params).partial_fit(X)
    assert_array_equal(rbm.set_params(**valid_params).transform(X), expected)


RAGGED_ROWS = [list("ACGT"), list("ACG")]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((5, 8, 8)), "reshape"),
        (["ACGTACGTAC"] * 5, r"list\(text\)"),
        (pd.DataFrame({"sequence": ["ACGTACGTAC"] * 5}), r"list\(text\)"),
        (RAGGED_ROWS, "from 3 to 4 .*None"),
        (pd.Series(RAGGED_ROWS), "from 3 to 4 .*None"),
        (np.array(RAGGED_ROWS, dtype=object), "from 3 to 4 .*None"),
        (
            pd.DataFrame({"a": 0.5, "b": 1.5, "day": pd.date_range("2020", periods=9)}),
            "holds numbers, but column 'day'.*dates",
        ),
    ],
)
def test_malformed_rows_raise_with_a_remedy(X, message):
    with pytest.raises(ValueError, match=message):
        make_model().fit(X)


def test_other_alphabet_warns(rng):
    rbm = make_model().fit(rng.choice(list("ACGT"), (20, 10)))
    with pytest.warns(UnknownCategoryWarning, match="not among its fitted categories"):
        rbm.transform([list("MKVLWMKVLW")])
