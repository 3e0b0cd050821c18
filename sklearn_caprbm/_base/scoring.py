"""The methods that compute energies and probabilities of rows."""

from dataclasses import astuple
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from .._backend.arrays import Array, to_host
from .._backend.random import RandomStream
from .._inference import partition
from .._inference.partition import LogPartition
from .._inference.posterior import Posterior
from .._inference.pseudo_likelihood import score_rows
from ..exceptions import NonBinaryDataWarning, _warn
from .callbacks import open_progress_bar
from .core import RBMCore, validate_arguments
from .parameters import COUNT
from .row_methods import RowBlock, apply_to_rows, check_finite
from .sklearn_private import Interval, StrOptions
from .validation import make_seed, read_weights, to_backend

_MAX_BOUND_WIDTH = 2.0  # nats
_MAX_AUTOMATIC_ENUMERATION_COST = 29  # As in `estimate_enumeration_cost`: a few seconds.
_MAX_ENUMERATION_COST = 36
_MAX_ANNEALED_VARIABLES = 2**20  # Of a convolutional model; more would take hours.


def _warn_of_excess_mass(log_probabilities: np.ndarray) -> None:
    """Warn if the probabilities of distinct rows add up to clearly more than 1."""
    # Equal rows may differ by rounding, and then must not count twice.
    log_total = logsumexp(np.unique(log_probabilities.astype(np.float64).round(3)))
    if log_total > 1:
        _warn(
            "These rows' probabilities add up to more than 1, so log Z is at least "
            f"{log_total:.1f} nats too low. Annealing has missed a mode, or log_partition "
            "is another model's.",
            ConvergenceWarning,
        )


class ScoringMixin(RBMCore):
    """Energies, scores and likelihoods."""

    def free_energy(self, X: Any) -> Array:
        """Return the free energy, which is ``-log p(x)`` up to a constant.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units, without NaN.

        Returns
        -------
        free_energy : ndarray of shape (n_samples,)
            Exact, with every hidden variable summed out.
        """

        def compute_block(posterior: Posterior, block: RowBlock) -> Array:
            return posterior.model.compute_free_energy(block.x) - block.log_jacobian

        return apply_to_rows(
            self, "free_energy", X, compute_block, for_scoring=True, keep_sparse=True
        )

    @validate_arguments(exact=["boolean"])
    def score_samples(self, X: Any, *, exact: bool = False) -> Array:
        """Return the log pseudo-likelihood of each row.

        That is the sum, over features, of the log probability or density of the
        feature given the others. A model whose parameters are all zero scores
        ``-n_features * log(2)`` on binary data, and a perfect one scores 0. The score
        depends on the model and the row alone.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. The sum is over a row's observed values,
            each given the other observed ones.
        exact : bool, default=False
            Above 64 features, False approximates three kinds of value that are slow to
            sum: Gaussian ones, Bernoulli ones between 0 and 1, and beyond 2,048 features
            the zeros of rare Bernoulli ones. In a convolutional model it approximates
            Gaussian values at any width. All other values are always exact.

        Returns
        -------
        pseudo_likelihood : ndarray of shape (n_samples,)
            On the scale of ``BernoulliRBM.score_samples``; greater is better.
        """

        def score_block(posterior: Posterior, block: RowBlock) -> Array:
            return (
                score_rows(posterior, block.x, block.missing_mask, exact)
                + block.log_jacobian
            )

        return apply_to_rows(
            self,
            "score_samples",
            X,
            score_block,
            allow_nan=True,
            for_scoring=True,
            n_passes=32,
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of `score_samples`, for model selection without labels.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. An integer weight is equivalent to repeating the row.

        Returns
        -------
        score : float
            The mean log pseudo-likelihood.
        """
        scores = to_host(to_backend(self.score_samples(X)))
        return float(np.average(scores, weights=read_weights(sample_weight, scores)))

    @validate_arguments(
        method=[StrOptions({"auto", "exact", "ais"})],
        n_chains=[Interval(Integral, 2, None, closed="left")],
        n_steps=[COUNT, StrOptions({"auto"})],
        random_state=["random_state"],
    )
    def log_partition(
        self,
        *,
        method: str = "auto",
        n_chains: int = 64,
        n_steps: int | str = "auto",
        random_state: Any = None,
    ) -> LogPartition:
        """Return the log of the normalising constant, with bounds.

        It warns when the bounds are more than 2 nats apart.

        Parameters
        ----------
        method : {"auto", "exact", "ais"}, default="auto"
            ``"exact"`` enumerates the smaller layer. ``"ais"`` anneals from the data's
            base rates to the model and back. ``"auto"`` enumerates where that takes
            seconds.
        n_chains : int, default=64
            Annealing chains in each direction.
        n_steps : int or "auto", default="auto"
            Temperatures per chain. ``"auto"`` takes 500 to 20,000, by the measured
            difficulty of the path.
        random_state : int or RandomState instance, default=None
            The seed. None gives the same result at every call on the same model.

        Returns
        -------
        log_z : LogPartition
            Its ``value``, ``lower`` and ``upper``. Pass it to `log_likelihood`.
        """
        self._check_fitted()
        state, model = self._model_state, self._make_model()
        if model.weights.is_convolutional and model.row_width > _MAX_ANNEALED_VARIABLES:
            raise ValueError(
                f"log_partition takes up to {_MAX_ANNEALED_VARIABLES:,} hidden variables, "
                f"but this model has {model.row_width:,}. To compare rows, use free_energy."
            )
        cost = partition.estimate_enumeration_cost(model)
        if method == "exact" and cost > _MAX_ENUMERATION_COST:
            raise ValueError(
                "Both layers have too many states to enumerate. Use method='ais'."
            )
        if method == "exact" or (
            method == "auto" and cost <= _MAX_AUTOMATIC_ENUMERATION_COST
        ):
            with open_progress_bar(self, "log_partition") as report_progress:
                value = partition.enumerate_log_partition(
                    model, self.n_jobs, report_progress
                )
            log_z = LogPartition(value, value, value)
        else:
            n_chains = int(n_chains)
            steps = None if isinstance(n_steps, str) else int(n_steps)
            seed = state.seed if random_state is None else make_seed(random_state)
            with (
                np.errstate(all="ignore"),
                open_progress_bar(self, "log_partition") as report_progress,
            ):
                log_z = partition.estimate_log_partition(
                    state.make_annealing_path(4 * n_chains * (steps or 2000)),
                    state.chain_states,
                    n_chains=n_chains,
                    n_steps=steps,
                    seed=(seed, RandomStream.ANNEALING),
                    n_jobs=self.n_jobs,
                    log=self._log,
                    report_progress=report_progress,
                )
        values = np.array(astuple(log_z)) + float(state.encoder.compute_log_scales().sum())
        log_z = LogPartition(*check_finite(values, "log_partition").tolist())
        if log_z.upper - log_z.lower > _MAX_BOUND_WIDTH:
            _warn(
                f"The bounds on log Z are {log_z.upper - log_z.lower:.1f} nats apart, "
                "so log-likelihoods are as uncertain. Raise n_steps. If they stay apart, "
                "the model's chains do not mix, and its samples may be biased too.",
                ConvergenceWarning,
            )
        return log_z

    def _log(self, message: str) -> None:
        if self.verbose:
            print(f"[{type(self).__name__}] {message}")

    @validate_arguments(log_partition=[LogPartition, Real, None])
    def log_likelihood(
        self, X: Any, *, log_partition: LogPartition | float | None = None
    ) -> Array:
        """Return the normalised ``log p(x)`` of each row, in the data's units.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data without NaN. Bernoulli visibles give a probability to two-valued
            features only, and warn about others.
        log_partition : LogPartition or float, default=None
            The result of :meth:`log_partition`, so that many batches share one. None
            computes it with that method's defaults.

        Returns
        -------
        log_likelihood : ndarray of shape (n_samples,)
            Log probabilities, or log densities where features are real numbers.
        """
        has_intensities = []

        def compute_block(posterior: Posterior, block: RowBlock) -> Array:
            has_intensities.append(posterior.encoder.has_intensities(block.X))
            return block.log_jacobian - posterior.model.compute_free_energy(block.x)

        result = apply_to_rows(self, "log_likelihood", X, compute_block, for_scoring=True)
        if any(has_intensities):
            _warn(
                "X is not two-valued, so under Bernoulli visibles these values rank "
                "rows but are not log probabilities. Binarise X, or fit another family.",
                NonBinaryDataWarning,
            )
        log_z = self.log_partition() if log_partition is None else log_partition
        result = result - (log_z.value if isinstance(log_z, LogPartition) else float(log_z))
        if self.visible_ == "bernoulli" and not any(has_intensities):
            _warn_of_excess_mass(to_host(to_backend(result)))
        return result
