"""The capsule RBM of Li and Zhu."""

from numbers import Integral
from typing import Any, ClassVar

from ._base.parameters import Visibles, with_shared_docs
from ._base.rbm import BaseGatedRBM
from ._base.sklearn_private import Interval, StrOptions
from ._training.request import Architecture
from .families import Family


@with_shared_docs
class CapsuleRBM(BaseGatedRBM):
    """Capsule restricted Boltzmann machine.

    The hidden layer is a few large capsules. Each has a binary gate, and units that
    affect the visibles only while the gate is on.

    Parameters
    ----------
    n_components : int, default=40
        Number of capsules, and so of gates.
    capsule_size : int, default=16
        Units per capsule. 0 gives the plain RBM, whose hidden units are the gates.
    {visible}
    hidden : {"bernoulli", "gaussian", "binomial", "poisson"} or Family, \
            default="bernoulli"
        The family of the units. It has no effect with ``capsule_size=0``, which has no
        units: gates are always binary.
    gate_weights : bool, default=True
        Whether each gate has direct weights to the visibles (the paper's Omega).
    inference : {"exact", "mean_field"}, default="exact"
        ``"mean_field"`` is the paper's approximation. It applies to training,
        `transform` and `reconstruct`.
    {shared}

    See Also
    --------
    SubspaceRBM : Many small gated groups, for classification features.

    References
    ----------
    Yifeng Li and Xiaodan Zhu, "Capsule Restricted Boltzmann Machine".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_caprbm import CapsuleRBM
    >>> X, _ = load_iris(return_X_y=True)
    >>> rbm = CapsuleRBM(5, capsule_size=4, random_state=0).fit(X)
    >>> rbm.visible_, rbm.components_.shape[:2], rbm.transform(X).shape
    ('ordinal', (5, 4), (150, 5))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseGatedRBM._parameter_constraints,
        "capsule_size": [Interval(Integral, 0, None, closed="left")],
        "hidden": [StrOptions({"bernoulli", "gaussian", "binomial", "poisson"}), Family],
        "gate_weights": ["boolean"],
        "inference": [StrOptions({"exact", "mean_field"})],
    }

    capsule_size: int
    hidden: str | Family
    gate_weights: bool
    inference: str

    def __init__(
        self,
        n_components: int = 40,
        *,
        capsule_size: int = 16,
        visible: Visibles = "auto",
        hidden: str | Family = "bernoulli",
        gate_weights: bool = True,
        inference: str = "exact",
        min_frequency: int = 5,
        output: str = "gates",
        algorithm: str = "auto",
        n_gibbs_steps: int = 1,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "decay",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        alpha: float | str = "auto",
        l1_ratio: float | str = "auto",
        sparsity_target: float | str | None = "auto",
        sparsity_cost: float = 0.5,
        shuffle: bool = True,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def _get_architecture(self) -> Architecture:
        if self.inference not in ("exact", "mean_field"):
            self._validate_params()
        return Architecture(
            n_gates=int(self.n_components),
            capsule_size=int(self.capsule_size),
            has_gate_weights=bool(self.gate_weights),
            unit_family=self.hidden if self.capsule_size else "bernoulli",
            biased_when_off=True,
            mean_field=self.inference == "mean_field",
        )
