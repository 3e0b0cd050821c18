"""The methods that generate samples."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

from sklearn.utils import check_scalar

from .._backend.arrays import Array, asarray_like, cast, namespace
from .._backend.random import RandomStream
from .._inference import sampling
from .._inference.gibbs import Evidence
from .._inference.posterior import Posterior
from .._preprocessing.outliers import OutlierReport
from .callbacks import open_progress_bar
from .core import RBMCore, validate_arguments
from .parameters import COUNT
from .row_methods import (
    RowBlock,
    apply_to_rows,
    check_finite,
    check_sample_memory,
    format_rows,
    read_given,
    warn_of_out_of_range,
)
from .sklearn_private import StrOptions
from .validation import check_gates, make_seed

_COUNTER_LOCK = threading.Lock()


class SamplingMixin(RBMCore):
    """Gibbs steps and samples."""

    @contextmanager
    def _reserve_seed(self, random_state: Any = None) -> Iterator[tuple[int, ...]]:
        """Yield the seed for one call: from `random_state`, or the estimator's next one."""
        self._check_fitted()
        if random_state is not None:
            yield (make_seed(random_state),)
            return
        with _COUNTER_LOCK:
            index = self._n_sampling_calls
            self._n_sampling_calls += 1
        seed = self._model_state.seed
        if self.random_state is None:
            # This is 0 in the fitted object, so that np.random.seed makes it repeatable.
            seed += self._origin_id ^ os.getpid()
        try:
            yield (seed, RandomStream.SAMPLING, index)
        except Exception:
            with _COUNTER_LOCK:
                if self._n_sampling_calls == index + 1:
                    self._n_sampling_calls = index
            raise

    def gibbs(self, X: Any, n_steps: int = 1) -> Array:
        """Return the visibles after Gibbs steps from X.

        Each call uses new random numbers, and refitting with the same `random_state`
        repeats their sequence. A chain on whitened rows keeps the brightness and contrast
        of a training row that is similar to its initial state.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            The initial states of the chains, without NaN.
        n_steps : int, default=1
            How many times to sample gates, units and visibles in turn.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features)
            Samples in the training data's units.
        """
        check_scalar(n_steps, "n_steps", Integral, min_val=1)
        n_steps = int(n_steps)

        def run_chains(posterior: Posterior, block: RowBlock) -> Array:
            spectra, block_seed = self._model_state.spectra, (*seed, block.rows.start)
            return sampling.run_gibbs(posterior, block.x, spectra, n_steps, block_seed)

        with self._reserve_seed() as seed:
            return apply_to_rows(
                self,
                "gibbs",
                X,
                run_chains,
                for_scoring=True,
                n_passes=2 * n_steps,
                returns="rows",
            )

    @validate_arguments(
        n_samples=[COUNT],
        n_steps=[COUNT, StrOptions({"auto"})],
        return_means=["boolean", StrOptions({"auto"})],
        random_state=["random_state"],
    )
    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Any = None,
        gates: Any = None,
        n_steps: int | str = "auto",
        return_means: bool | str = "auto",
        random_state: Any = None,
    ) -> Array:
        """Generate samples from the model.

        Each sample is the last state of a separate Gibbs chain, which starts from a state
        of the training chains. The time is proportional to `n_samples` and `n_steps`. After
        `partial_fit`, or a `fit` of under 300 updates, the first call takes some seconds
        more to calibrate the visible biases to the data's frequencies. Models trained with
        ``algorithm="cd"`` sample poorly. Chains on whitened rows start from noise, and keep
        the brightness and contrast of a training row.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to generate.
        given : dict, or rows of shape (n_samples, n_features), default=None
            Values to condition on. A dict maps columns, by name or index, to their value in
            every sample. In rows, the missing values are sampled, which is multiple
            imputation; a single row applies to all samples. A frame may also omit the
            columns to sample. A time as text is in the column's time zone.
        gates : array-like of shape (n_components,) or (n_samples, n_components), \
                default=None
            Clamps each gate to 0 or 1; NaN leaves it free.
        n_steps : int or "auto", default="auto"
            Gibbs steps per chain. ``"auto"`` is 10. It is 200 for convolutional models, and
            if training left no converged chains, as with ``algorithm="cd"``.
        return_means : bool or "auto", default="auto"
            Whether to return the mean of the last step rather than a sample. ``"auto"``
            does so for grayscale images, whose intensities the model treats as such means.
            With False, their samples are binary.
        random_state : int or RandomState instance, default=None
            The seed. None takes the next one from the estimator's random stream.

        Returns
        -------
        X : {ndarray, data frame} of shape (n_samples, n_features)
            Samples in the training data's units. An infrequent category, as defined by
            `min_frequency`, is a missing value.
        """
        self._check_fitted()
        n_samples = int(n_samples)
        check_sample_memory(n_samples, self._model_state.encoder)
        state, model = self._model_state, self._model_state.make_sampling_model(0)
        evidence, values = Evidence(), None
        if given is not None:
            given, values = read_given(self, given, n_samples)
            x, missing_mask, _ = state.encoder.encode(values, state.visible_bias.dtype)
            (report := OutlierReport(state.encoder.outlier_bounds)).add(values)
            warn_of_out_of_range(self, report)
            missing_mask = x != x if missing_mask is None else missing_mask
            evidence = Evidence(
                asarray_like(x, model.reference), missing_mask, state.encoder
            )
        if gates is not None:
            shape = n_samples, model.hidden.n_positions * model.hidden.n_gates
            evidence = replace(evidence, gates=check_gates(gates, shape, model.reference))
        with (
            self._reserve_seed(random_state) as seed,
            open_progress_bar(self, "sample") as report_progress,
        ):
            X = state.sample(
                n_samples,
                seed=seed,
                n_steps=n_steps,
                return_means=return_means,
                evidence=evidence,
                given=values,
                n_jobs=self.n_jobs,
                report_progress=report_progress,
            )
        X = check_finite(
            X if self._schema else cast(X, state.encoder.reference.dtype), "sample"
        )
        if values is None:
            return format_rows(self, X)
        xp, values = namespace(X), asarray_like(values, X)
        return format_rows(self, xp.where(xp.isnan(values), X, values), given)
