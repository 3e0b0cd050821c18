"""The subspace RBM of Tomczak and Gonczarek."""

from typing import Any, ClassVar

from ._base.parameters import COUNT, Visibles, with_shared_docs
from ._base.rbm import BaseGatedRBM
from ._training.request import Architecture


@with_shared_docs
class SubspaceRBM(BaseGatedRBM):
    """Subspace restricted Boltzmann machine.

    Each binary gate pools a few binary units, which learn variations of one pattern.

    Parameters
    ----------
    n_components : int, default=256
        Number of gates.
    subspace_size : int, default=3
        Units per gate.
    {visible}
    {shared}

    See Also
    --------
    CapsuleRBM : A few large gated groups, of any family.

    References
    ----------
    Jakub M. Tomczak and Adam Gonczarek, "Subspace Restricted Boltzmann Machine".

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_caprbm import SubspaceRBM
    >>> X, _ = load_digits(return_X_y=True)
    >>> rbm = SubspaceRBM(32, n_iter=10, random_state=0).fit(X)
    >>> rbm.visible_, rbm.components_.shape, rbm.transform(X).shape
    ('bernoulli', (32, 3, 64), (1797, 32))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseGatedRBM._parameter_constraints,
        "subspace_size": [COUNT],
    }

    subspace_size: int

    def __init__(
        self,
        n_components: int = 256,
        *,
        subspace_size: int = 3,
        visible: Visibles = "auto",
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
        return Architecture(
            n_gates=int(self.n_components),
            capsule_size=int(self.subspace_size),
            has_gate_weights=False,
            unit_family="bernoulli",
            biased_when_off=False,
            mean_field=False,
        )
