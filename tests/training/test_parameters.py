"""Each training parameter has its documented effect."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._training.update import Updater


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"algorithm": "pcd", "n_gibbs_steps": 3},
        {"algorithm": "pt"},
        {"shuffle": False},
        {"solver": "sgd"},
        {"learning_rate": 0.1, "batch_size": 30, "learning_rate_schedule": "constant"},
        {"learning_rate": 0.05, "solver": "adaptive", "sparsity_target": None},
    ],
    ids=str,
)
def test_training_raises_the_likelihood(make_rbm, binary, params):
    untrained, trained = (
        make_rbm(2, n_components=4, n_iter=n_iter, **params).fit(binary)
        for n_iter in (0, 40)
    )
    assert (
        trained.log_likelihood(binary).mean()
        > untrained.log_likelihood(binary).mean() + 1.5
    )


@pytest.mark.parametrize(
    "params", [{"size": 200, "n_components": 2}, {"batch_size": 10_000}], ids=str
)
def test_training_with_extreme_sizes(make_rbm, binary, params):
    untrained, trained = (make_rbm(n_iter=n, **params).fit(binary) for n in (0, 40))
    assert trained.score(binary[:20]) > untrained.score(binary[:20]) + 1


def test_mean_field_training_lowers_the_reconstruction_error(binary):
    rbm = CapsuleRBM(8, inference="mean_field", n_iter=30, random_state=0).fit(binary)
    errors = rbm.history_["reconstruction_error"]
    assert errors[-1] < 0.6 * errors[0]


@pytest.mark.parametrize("target", [0.3, 0.7])
def test_sparsity_target(make_rbm, binary, target):
    rbm = make_rbm(n_iter=45, sparsity_target=target, sparsity_cost=2).fit(binary)
    assert_allclose(rbm.transform(binary).mean(axis=0), target, atol=0.1)


def test_alpha_shrinks_the_weights(make_rbm, binary):
    unpenalized, penalized = (make_rbm(n_iter=30, alpha=a).fit(binary) for a in (0, 0.3))
    assert penalized.components_.std() < 0.5 * unpenalized.components_.std()


def test_l1_penalty_gives_zero_weights(make_rbm, binary):
    def compute_zero_fraction(l1_ratio):
        # The penalty is applied every 16 updates, so it is the last step of these 160.
        rbm = make_rbm(
            n_iter=16, batch_size=30, algorithm="cd", alpha=0.02, l1_ratio=l1_ratio
        )
        return (rbm.fit(binary).components_ == 0).mean()

    assert compute_zero_fraction(0) == 0
    assert 0.3 < compute_zero_fraction(1) < 1


def test_automatic_alpha_rises_for_few_wide_rows(make_rbm, rng):
    probabilities = expit(rng.normal(size=(300, 2)) @ rng.normal(0, 0.7, (2, 200)))
    X_train, X_test = np.split(rng.random(probabilities.shape) < probabilities, [200])
    tuned, fixed = (
        make_rbm(n_components=16, n_iter=150, alpha=alpha).fit(X_train)
        for alpha in ("auto", 0.004)  # the value that "auto" starts from
    )
    assert tuned.alpha_ > 0.004 and tuned.l1_ratio_ > 0
    assert tuned.score(X_test) > fixed.score(X_test) + 3


def test_parallel_tempering_crosses_between_modes():
    X = np.repeat([[0.0] * 16, [1.0] * 16], 50, axis=0)

    def compute_active_fraction(algorithm):
        rbm = CapsuleRBM(1, capsule_size=0, n_iter=0, batch_size=100, random_state=0).fit(X)
        rbm.gate_components_ = np.full((1, 16), 8.0)
        rbm.intercept_visible_ = np.full(16, -4.0)
        rbm.intercept_gate_ = np.array([-64 + np.log(9)])  # p(gate = 1) = 0.9
        rbm.set_params(algorithm=algorithm, learning_rate=1e-9, n_iter=300, warm_start=True)
        return rbm.fit(X)._model_state.chain_states.mean()

    assert compute_active_fraction("pcd") < 0.6
    assert compute_active_fraction("pt") == pytest.approx(0.9, abs=0.1)


def test_noise_is_learned_at_a_low_learning_rate(make_rbm, rng):
    """`scale_` must fall toward the residual of a model whose gates explain the data."""
    X = rng.choice([-1, 1], (300, 1)) + rng.normal(0, 0.1, (300, 10))
    rbm = make_rbm(visible="gaussian", n_iter=10).fit(X)
    initial_scale = rbm.scale_
    rbm.set_params(learning_rate=0.0005, n_iter=20, warm_start=True).fit(X)
    assert (rbm.scale_ < 0.99 * initial_scale).all()


@pytest.mark.parametrize("learning_rate", ["auto", 0.0005])
@pytest.mark.parametrize(("n_updates", "expected"), [(290, "pending"), (300, "done")])
def test_short_fit_defers_calibration(make_rbm, rng, learning_rate, n_updates, expected):
    X = rng.choice(3, (100, 2), p=[0.7, 0.2, 0.1])
    rbm = make_rbm(n_iter=n_updates // 10, batch_size=10, learning_rate=learning_rate).fit(
        X
    )
    assert (rbm.n_updates_, rbm._model_state.calibration) == (n_updates, expected)


@pytest.mark.parametrize("learning_rate", ["auto", 0.0005])
def test_sample_runs_a_deferred_calibration(make_rbm, rng, learning_rate):
    X = rng.choice(3, (100, 2), p=[0.7, 0.2, 0.1])
    rbm = make_rbm(n_iter=1, learning_rate=learning_rate).fit(X)
    rbm.intercept_visible_[0] += 2  # in place, since an assignment cancels calibration
    scores = rbm.score_samples(X)
    assert rbm.conditional_proba(X, 0)[1][:, 0].mean() > 0.9
    assert_allclose((rbm.sample(4000) == 0).mean(axis=0), (X == 0).mean(axis=0), atol=0.04)
    assert_array_equal(rbm.score_samples(X), scores)


def test_early_stopping_prevents_overfitting(make_rbm, binary):
    X, X_val = binary[:30], binary[30:80]
    rbm = make_rbm(n_components=40, n_iter=300, batch_size=10, alpha=0)
    overfitted_score = rbm.fit(X).score(X_val)
    score = rbm.fit(X, X_val=X_val).score(X_val)
    assert rbm.n_iter_ < 300
    assert score > overfitted_score + 3
    assert score > 1.01 * np.nanmax(rbm.history_["validation_score"])


def test_early_stopping_by_reconstruction_restores_the_best_epoch(make_rbm, binary):
    rbm = make_rbm(n_components=40, n_iter=2000, n_iter_no_change=4, alpha=0.004)
    rbm.set_params(early_stopping="reconstruction").fit(binary[:30], X_val=binary[30:])
    errors = rbm.history_["validation_error"]
    assert rbm.n_iter_ == len(errors) == np.argmin(errors) + 5
    actual = abs(rbm.reconstruct(binary[30:]) - binary[30:]).mean()
    assert actual == pytest.approx(min(errors), rel=1e-5)


def test_validation_fraction(make_rbm, binary):
    rbm = make_rbm(early_stopping=True, batch_size=10, n_iter=1, validation_fraction=0.5)
    assert rbm.fit(binary).n_updates_ == 15
    assert len(rbm.history_["validation_error"]) == 1


def test_explicit_parameters_are_published(make_rbm, binary):
    rbm = make_rbm(batch_size=7, alpha=0.02, learning_rate=0.03, sparsity_target=None)
    rbm.fit(binary)
    assert (rbm.batch_size_, rbm.alpha_, rbm.l1_ratio_) == (7, 0.02, 0)
    assert (rbm.solver_, rbm.sparsity_target_) == ("sgd", None)
    assert rbm.learning_rate_ == pytest.approx(0.03)


def test_published_parameters_reproduce_the_fit(make_rbm, binary):
    rbm, names = (
        make_rbm().fit(binary),
        ("batch_size", "alpha", "solver", "sparsity_target"),
    )
    refitted = make_rbm(**{name: getattr(rbm, name + "_") for name in names}).fit(binary)
    assert_array_equal(refitted.components_, rbm.components_)


def test_warm_start(make_rbm, binary):
    rbm = make_rbm(warm_start=True).fit(binary)
    first_score = rbm.score(binary)
    assert rbm.fit(binary).score(binary) > first_score
    assert rbm.n_iter_ == 6
    assert rbm.set_params(warm_start=False).fit(binary).score(binary) == first_score


def test_verbose_prints_each_epoch_without_changing_the_fit(make_rbm, binary, capsys):
    rbm = make_rbm(verbose=1).fit(binary)
    lines = capsys.readouterr().out.splitlines()
    pattern = r"\[\w+RBM\] Iteration (\d), pseudo-likelihood = -\d+\.\d\d, time = [\d.]+s"
    assert [re.fullmatch(pattern, line)[1] for line in lines] == ["1", "2", "3"]
    assert_array_equal(rbm.components_, make_rbm().fit(binary).components_)


def test_divergence_raises_and_leaves_the_model_unfitted(binary):
    rbm = CapsuleRBM(8, hidden="poisson", solver="adaptive", learning_rate=5, n_iter=50)
    with pytest.raises(ValueError, match="Lower learning_rate"):
        rbm.set_params(algorithm="pcd", batch_size=34, random_state=0).fit(binary)
    assert not hasattr(rbm, "n_features_in_")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the rate overflows float32
def test_overflowing_learning_rate_raises(make_rbm, binary):
    with pytest.raises(ValueError, match="Lower learning_rate"):
        make_rbm(learning_rate=1e39).fit(binary)


def test_interrupt_leaves_a_usable_model(make_rbm, binary, monkeypatch):
    update = Updater.update

    def update_or_interrupt(self, *args):
        if self.state.n_updates == 100:
            raise KeyboardInterrupt
        update(self, *args)

    rbm = make_rbm(n_iter=50)
    with monkeypatch.context() as patch:
        patch.setattr(Updater, "update", update_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            rbm.fit(binary)
    assert rbm.n_updates_ == 100
    assert rbm.score(binary) > make_rbm(n_iter=0).fit(binary).score(binary) + 2
    assert rbm.partial_fit(binary[:10]).sample(2, n_steps=2).shape == (2, 64)


def test_memory_error_names_the_model_size(make_rbm, binary):
    with pytest.raises(MemoryError, match=r"64 inputs x [\d,]+ hidden .* GiB"):
        make_rbm(n_components=10**13).fit(binary)


@pytest.mark.parametrize("params", [{"gate_weights": False}, {"output": "units"}], ids=str)
def test_plain_rbm_rejects_parameters_that_need_units(binary, params):
    with pytest.raises(ValueError, match="plain RBM"):
        CapsuleRBM(capsule_size=0, **params).fit(binary)
