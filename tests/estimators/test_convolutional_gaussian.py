"""`ConvolutionalRBM` on real-valued images and signals, which it whitens."""

from functools import partial

import numpy as np
import pytest
from data_helpers import compute_imputation_rmse, fit_in_chunks, mask_at_random
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, ndimage

from sklearn_caprbm import ConvolutionalRBM, DeepBeliefNetwork, SubspaceRBM
from sklearn_caprbm.exceptions import OutlierWarning

make_model = partial(ConvolutionalRBM, n_components=8, n_iter=2, random_state=0)
N_STEPS = 20  # Gibbs sweeps for each sample; the default of 200 would dominate the run time


def make_smooth_rows(rng, n_rows, *shape):
    """Return flattened, blurred noise of unit variance, whose channels are correlated."""
    noise = rng.normal(size=(n_rows, *shape))
    X = ndimage.gaussian_filter(noise, 1.5, axes=range(1, noise.ndim)).reshape(n_rows, -1)
    return X / X.std()


def make_sinusoids(rng, n_rows=60):
    return np.sin(0.4 * np.arange(48) + rng.uniform(0, 7, (n_rows, 1)))


def interleave_channels(*channels):
    return np.stack(np.broadcast_arrays(*channels), axis=-1).reshape(len(channels[0]), -1)


def make_sensor_rows(rng, n_rows):
    """Return two channels: a sinusoid, and a value that is nearly constant in each row."""
    X = interleave_channels(make_sinusoids(rng, n_rows), rng.normal(20, 3, (n_rows, 1)))
    return X + 0.1 * rng.normal(size=X.shape)


@pytest.mark.parametrize("shape", [(8, 7, 3), (40, 2)], ids=str)
def test_imputation_is_accurate_on_any_scale(rng, shape):
    X = make_smooth_rows(rng, 80, *shape)
    rbm, rescaled = (make_model(input_shape=shape).fit(rows) for rows in (X, 1e4 * X + 1e6))
    imputed = rbm.impute(X_missing := mask_at_random(X[:4], 0.3, rng))
    assert rbm.visible_ == "gaussian"
    assert np.std(imputed - X[:4]) < 0.2
    assert_allclose(rescaled.impute(1e4 * X_missing + 1e6), 1e4 * imputed + 1e6, atol=1e3)
    assert_allclose(rbm.impute(X_missing[3:4]), imputed[3:4], atol=1e-6)
    permuted = rng.permutation(X[:2], axis=1)
    assert (rbm.score_samples(X[:2]) > rbm.score_samples(permuted)).all()


@pytest.mark.parametrize(
    "params",
    [
        {"algorithm": "cd"},
        {"algorithm": "pt"},
        {"learning_rate": 0.05},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_training_raises_the_score(rng, params):
    X = make_sinusoids(rng, 30) + 0.1 * rng.normal(size=(30, 48))
    untrained, trained = (make_model(n_iter=n, **params).fit(X) for n in (0, 80))
    assert trained.score(X[:5]) > untrained.score(X[:5]) + 10


@pytest.mark.parametrize("shape", [(8, 8, 3), (64, 1)], ids=str)
def test_samples_have_the_mean_and_contrast_of_the_rows(rng, shape):
    X = make_smooth_rows(rng, 200, *shape).reshape(200, -1, shape[-1])
    X = X * rng.uniform(1, 3, (200, 1, 1)) + rng.normal(0, 5, (200, 1, shape[-1]))
    rbm = make_model(input_shape=shape, n_iter=5).fit(X.reshape(200, -1))
    samples = rbm.sample(200, n_steps=N_STEPS).reshape(X.shape)
    for compute_statistic in (
        lambda rows: rows.std(axis=1).mean(axis=1),
        lambda rows: np.diff(rows.reshape(200, shape[0], -1), axis=1).std(axis=(1, 2)),
        lambda rows: abs(rows.mean(axis=1)).mean(axis=1),
    ):
        actual, expected = (
            np.quantile(compute_statistic(rows), [0.1, 0.5, 0.9]) for rows in (samples, X)
        )
        assert_allclose(actual, expected, rtol=0.25)


def test_reconstruction_keeps_the_lowest_frequencies(rng):
    X = make_smooth_rows(rng, 20, 40, 1)
    rbm = make_model(kernel_size=4, grid=None, output="both").fit(X)
    X /= 2  # so that no result is clipped to the training range
    reconstruction, decoded = rbm.reconstruct(X), rbm.inverse_transform(rbm.transform(X))
    assert_allclose(fft.dct(reconstruction - X)[:, :10], 0, atol=1e-6)
    assert_allclose(fft.dct(reconstruction - decoded)[:, 10:], 0, atol=1e-6)


@pytest.mark.parametrize("top_class", [SubspaceRBM, ConvolutionalRBM])
def test_stack_keeps_the_mean_and_contrast_of_the_rows(rng, top_class):
    X = make_sinusoids(rng, 100) * rng.uniform(1, 4, (100, 1))
    X += 0.05 * rng.normal(size=X.shape)
    stack = DeepBeliefNetwork([make_model(), top_class(4, n_iter=2)], random_state=0).fit(X)
    assert stack.sample(100, n_steps=N_STEPS).std() == pytest.approx(X.std(), rel=0.2)
    assert_allclose(stack.reconstruct(X).mean(axis=1), X.mean(axis=1), atol=0.05)


def test_long_chains_and_inpainting_keep_the_contrast(rng):
    # Cropping removes the first and last positions, which have a higher variance.
    X = make_smooth_rows(rng, 130, 108, 1)[:, 4:-4]
    X = X * rng.uniform(1, 2, (130, 1))
    rbm, X = make_model(n_iter=10).fit(X[:100]), X[100:]
    is_missing = np.arange(100) >= 20
    inpainted = rbm.sample(30, given=np.where(is_missing, np.nan, X), n_steps=N_STEPS)
    assert_array_equal(inpainted[:, ~is_missing], X[:, ~is_missing])
    for samples in rbm.gibbs(X, 50), inpainted:
        assert samples[:, is_missing].std() == pytest.approx(
            X[:, is_missing].std(), rel=0.3
        )
    from_noise = rbm.gibbs(5 * X.std() * rng.normal(size=X.shape), 20)
    assert from_noise.std(axis=1).max() < 1.3 * X.std(axis=1).max()


def test_conditional_samples_of_a_random_walk_have_the_exact_variance(rng):
    X = rng.normal(size=(400, 40)).cumsum(axis=1)
    rbm, X = make_model(n_iter=20).fit(X[:200]), X[200:]
    samples = rbm.sample(
        200, given=np.where(np.arange(40) == 20, np.nan, X), n_steps=N_STEPS
    )
    # Given both neighbors, the true value and an exact sample each have a variance of 1/2.
    assert np.std((samples - X)[:, 20]) == pytest.approx(1, rel=0.25)


def test_approximate_scores_are_close_to_exact_scores(digits):
    X = digits[0]
    rbm = make_model(input_shape=(8, 8, 1), n_iter=10).fit(X[:200])
    exact_scores = rbm.score_samples(X[200:203], exact=True)
    assert_allclose(rbm.score_samples(X[200:203]), exact_scores, atol=0.15 * 64)


def test_sampling_runs_200_sweeps_by_default(rng):
    rbm = make_model().fit(make_sinusoids(rng))
    assert_array_equal(*(rbm.sample(2, n_steps=n, random_state=0) for n in ("auto", 200)))


def test_rows_too_short_for_a_spectrum_are_sampled_with_their_variance(rng):
    X = make_smooth_rows(rng, 200, 6, 1)
    samples = make_model(n_iter=100).fit(X).sample(500, n_steps=N_STEPS)
    assert samples.std() == pytest.approx(1, rel=0.15)


def test_samples_keep_the_range_and_resolution_of_counts(rng):
    X = rng.poisson(6 * np.exp(make_sinusoids(rng, 100)))
    samples = (rbm := make_model().fit(X)).sample(50, n_steps=N_STEPS)
    assert rbm.visible_ == "gaussian"
    assert samples.min() == 0 and samples.max() <= X.max()
    assert_array_equal(samples, samples.round())


@pytest.mark.filterwarnings("ignore::sklearn_caprbm.exceptions.OutOfRangeWarning")
def test_results_follow_a_row_beyond_the_training_range(rng):
    X = 0.02 * make_smooth_rows(rng, 100, 8, 8, 1) + rng.uniform(0, 1, (100, 1))
    rbm, image = make_model(input_shape=(8, 8, 1)).fit(X), np.full((1, 64), X.max() + 0.3)
    X_missing = np.where(np.arange(64) == 27, np.nan, image)
    samples = rbm.sample(1, given=X_missing, n_steps=N_STEPS)
    for result in rbm.impute(X_missing), samples, rbm.reconstruct(image):
        assert_allclose(result, image, atol=0.1)


@pytest.mark.filterwarnings("ignore::sklearn_caprbm.exceptions.OutOfRangeWarning")
def test_constant_channel_may_change_after_training(rng):
    signal = make_sinusoids(rng)
    X, X_shifted = interleave_channels(signal, 5), interleave_channels(signal, 6)
    rbm = make_model(input_shape=(48, 2)).fit(X)
    assert_allclose(rbm.transform(X_shifted), rbm.transform(X), atol=0.1)
    X_shifted[:, 41] = np.nan
    assert_allclose(rbm.impute(X_shifted[:5])[:, 41], 6, atol=0.05)


def test_channel_that_all_rows_share_is_sampled_unchanged(rng):
    X = interleave_channels(make_smooth_rows(rng, 60, 40, 1), 10.0 * np.arange(40))
    samples = make_model(input_shape=(40, 2)).fit(X).sample(60, n_steps=N_STEPS)
    assert_allclose(samples[:, 1::2], X[:, 1::2], atol=0.01)
    assert samples[:, ::2].std() == pytest.approx(1, rel=0.2)


def test_outlier_in_one_channel_is_read_as_missing(rng):
    X = make_sensor_rows(rng, 60)
    X[5, 30] = np.nan
    expected = make_model(input_shape=(48, 2)).fit(X).transform(X[:5])
    X[5, 30] = 100
    with pytest.warns(OutlierWarning, match="Column 30"):
        rbm = make_model(input_shape=(48, 2)).fit(X)
    assert_allclose(rbm.transform(X[:5]), expected, atol=0.02)


@pytest.mark.parametrize("chunk_size", [None, 10])
def test_position_dependent_mean_is_removed(rng, chunk_size):
    means = 100 * np.sin(np.arange(40) / 3)
    rbm = fit_in_chunks(make_model(), rng.normal(means, 1, (40, 40)), chunk_size)
    assert_allclose(rbm.offset_, means, atol=1)
    assert (rbm.sample(100, n_steps=N_STEPS) - means).std() == pytest.approx(1, rel=0.5)


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_mean_of_few_rows_is_pooled_over_positions(n_rows):
    # Five random phases are this close together with a probability of 5%.
    X = np.sin(np.arange(120) / 3 + np.arange(n_rows)[:, None] / 2)
    assert np.ptp(make_model(n_iter=0).fit(X).offset_) == 0


def test_missing_values_do_not_amplify_a_channel_without_variance_in_a_row(rng):
    X = interleave_channels(make_sinusoids(rng), rng.normal(size=(60, 1)))
    rbm = make_model(input_shape=(48, 2)).fit(mask_at_random(X, 0.2, rng))
    assert_allclose(rbm.transform(rng.normal(X, 1e-3)), rbm.transform(X), atol=0.02)


def test_constant_first_chunk_does_not_fix_the_family(rng):
    X = np.vstack([np.full((20, 16), 2.5), rng.normal(40, 10, (100, 16))])
    rbm = make_model().partial_fit(X[:20])
    assert (rbm.sample(50, n_steps=N_STEPS) == 2.5).all()
    samples = rbm.partial_fit(X[20:]).sample(300, n_steps=N_STEPS)
    assert samples.std() == pytest.approx(X.std(), rel=0.1)


def test_token_like_first_chunk_does_not_fix_the_family(rng):
    X = np.round(500 + 17 * make_smooth_rows(rng, 200, 64, 1))
    X[:40] = 500 + rng.choice([-1, 0, 1], (40, 64), p=[0.05, 0.9, 0.05])
    streamed, fitted = fit_in_chunks(make_model(), X, 40), make_model().fit(X)
    streamed_rmse, fitted_rmse = (
        compute_imputation_rmse(m, X[-8:]) for m in (streamed, fitted)
    )
    assert streamed.visible_ == "gaussian"
    assert streamed_rmse < 1.25 * fitted_rmse


def test_channel_that_is_missing_in_the_first_chunk_is_learned(rng):
    X = interleave_channels(
        make_smooth_rows(rng, 300, 32), 1000 + 50 * make_smooth_rows(rng, 300, 32)
    )
    X[:100, 1::2] = np.nan
    rbm = fit_in_chunks(make_model(input_shape=(32, 2)), X, 100)
    errors = rbm.impute(mask_at_random(X[-8:], 0.15, rng)) - X[-8:]
    assert errors[:, ::2].std() < 0.25 and errors[:, 1::2].std() < 0.25 * 50


def test_samples_have_the_contrasts_of_the_whole_stream(rng):
    X = rng.normal(size=(800, 32)) * np.repeat([1, 4], [600, 200])[:, None]
    samples = fit_in_chunks(make_model(), X, 100).sample(500, n_steps=N_STEPS)
    assert np.mean(samples.std(axis=1) > 2) == pytest.approx(0.25, abs=0.07)
