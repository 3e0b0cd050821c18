"""The estimate of the class frequencies among unlabeled rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_caprbm._finetuning.calibration import estimate_class_priors
from sklearn_caprbm._finetuning.losses import CrossEntropy


@pytest.mark.parametrize(
    ("labeled_prior", "unlabeled_prior"),
    [([0.5, 0.5], [0.9, 0.1]), ([0.56, 0.44], [0.5, 0.5])],
)
def test_class_prior_is_that_of_the_unlabeled_rows(rng, labeled_prior, unlabeled_prior):
    class_means = [-1.5, 1.5]
    x = rng.normal(rng.choice(class_means, 5000, p=unlabeled_prior))
    log_likelihoods = np.outer(x, class_means)
    actual = estimate_class_priors(
        CrossEntropy(np.array([2])), np.log(labeled_prior), log_likelihoods, 100
    )
    assert_allclose(actual, unlabeled_prior, atol=0.04)
