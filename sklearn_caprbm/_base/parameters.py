"""The parameters that the RBMs share: their constraints, checks and docs."""

import inspect
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._training.model_state import ModelState
from .._training.request import Architecture
from .._training.solvers import SOLVERS
from ..families import Family
from ..families._registry import BUILT_IN_FAMILIES, is_same_family
from .sklearn_private import Interval, StrOptions

type Visibles = str | Family | Mapping[Any, str | Family]


_AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_FRACTION = Interval(Real, 0, 1, closed="neither")

CONSTRAINTS: dict[str, Any] = {
    "n_components": [COUNT],
    "visible": [StrOptions({"auto", *BUILT_IN_FAMILIES}), Family, Mapping],
    "min_frequency": [COUNT],
    "output": [StrOptions({"gates", "units", "both"})],
    "algorithm": [StrOptions({"auto", "cd", "pcd", "pt"})],
    "n_gibbs_steps": [COUNT],
    "solver": [StrOptions({"auto", *SOLVERS})],
    "learning_rate": [_AUTO, Interval(Real, 0, None, closed="neither")],
    "learning_rate_schedule": [StrOptions({"decay", "constant"})],
    "batch_size": [_AUTO, COUNT],
    "n_iter": [_AUTO, Interval(Integral, 0, None, closed="left")],
    "alpha": [_AUTO, _NON_NEGATIVE],
    "l1_ratio": [_AUTO, Interval(Real, 0, 1, closed="both")],
    "sparsity_target": [_AUTO, _FRACTION, None],
    "sparsity_cost": [_NON_NEGATIVE],
    "shuffle": ["boolean"],
    "early_stopping": [StrOptions({"auto", "reconstruction"}), "boolean"],
    "validation_fraction": [_FRACTION],
    "n_iter_no_change": [COUNT],
    "warm_start": ["boolean"],
    "n_jobs": [Integral, None],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}

_ARCHITECTURE_CHANGED_MESSAGE = (
    "n_components, the units per gate, gate_weights and the families cannot change "
    "when training resumes from a fitted model. Restore them, or call fit with "
    "warm_start=False."
)

_DOC_ENTRY_PATTERN = re.compile(r"^(\w+) : .*(?:\n    .*)*", re.MULTILINE)

_VISIBLE_DOC = """\
visible : str, Family or dict, default="auto"
    The family of the features: ``"bernoulli"``, ``"ordinal"``, ``"categorical"``,
    ``"gaussian"``, ``"binomial"`` or ``"poisson"``. ``"auto"`` takes Bernoulli for
    binary data and images, ordinal for a table's numbers and categorical for its labels. It
    takes Gaussian for very many numeric columns, or many with a common factor. A dict gives
    the families of some columns, by name or index; the others are ``"auto"``."""

_SHARED_DOC = """\
min_frequency : int, default=5
    In a categorical column with over 32 categories, those with fewer training rows are
    not stored. A row of any positive weight counts once. The model pools such categories
    with unknown ones, and samples a missing value instead of them. 1 stores every category,
    as do sparse matrices and tensors.
output : {"gates", "units", "both"}, default="gates"
    What `transform` returns.
algorithm : {"auto", "cd", "pcd", "pt"}, default="auto"
    ``"auto"`` is persistent contrastive divergence (PCD) with Metropolis-Hastings moves
    between modes, and it returns the average of its last weights. The others are the
    textbook methods: contrastive divergence, which gives features but no usable density;
    plain PCD; and PCD with parallel tempering. Ratings are always trained by CD.
n_gibbs_steps : int, default=1
    Gibbs steps per update: the k of CD-k and PCD-k.
solver : {"auto", "sgd", "adaptive"}, default="auto"
    ``"adaptive"`` divides each weight's step by the standard deviations of the two
    variables that it connects, at the cost of plain SGD. ``"auto"`` is ``"sgd"`` if
    `learning_rate` is a number, so that the number means what it does in ``BernoulliRBM``.
learning_rate : float or "auto", default="auto"
    The maximum step size; 0.01 to 0.1 suits both solvers. ``"auto"`` depends on the
    data's leading variance and the batch size. Unless both layers are binary, SGD
    clips the rate to its stability limit.
learning_rate_schedule : {"decay", "constant"}, default="decay"
    ``"decay"`` lowers the rate to zero over the last two thirds of `fit`.
    In `partial_fit` it falls with the square root of the updates so far.
batch_size : int or "auto", default="auto"
    Rows per update. ``"auto"`` is 100, down to 50 if `n_iter` would allow few updates, and
    32 for ratings. An update advances as many persistent chains, but at least 50, or 10 if
    `algorithm` is not ``"auto"``.
n_iter : int or "auto", default="auto"
    Epochs. ``"auto"`` aims at a number of updates that grows with the rows. In
    `partial_fit`, a number limits the passes that each chunk causes.
alpha : float or "auto", default="auto"
    Strength of the penalty on the weights. ``"auto"`` starts low. For the first half of
    `fit` it holds out up to a sixth of the rows, and rises while they show overfitting.
    With ordinal columns it is fixed, at 4 / n_samples.
l1_ratio : float or "auto", default="auto"
    The fraction of that penalty which is L1; the rest is L2. ``"auto"`` is 0, except that
    30% of any rise in an automatic `alpha` is L1.
sparsity_target : float, "auto" or None, default="auto"
    The fraction of rows for which each gate should be on. ``"auto"`` is at most 0.5,
    and falls with the numbers of gates and features; None sets no target.
sparsity_cost : float, default={cost}
    Strength of the penalty for deviating from `sparsity_target`.
shuffle : bool, default=True
    Whether each epoch takes the rows in a new order.
early_stopping : bool, "auto" or "reconstruction", default="auto"
    Whether to end `fit` when the validation rows' pseudo-likelihood stops rising. A
    decaying rate first falls to zero. An earlier epoch is restored only if it scores
    clearly better than the last. ``"auto"`` does so if `fit` is given ``X_val``.
    ``"reconstruction"`` is the subspace paper's rule: stop as soon as the reconstruction
    error stops falling, and restore the epoch with the lowest error.
validation_fraction : float, default=0.1
    The fraction of rows that early stopping holds out if there is no ``X_val``.
n_iter_no_change : int, default=10
    The number of epochs without improvement before early stopping. Except with
    ``"reconstruction"``, it also waits for 200 updates, and for half as many as led to the
    best epoch.
warm_start : bool, default=False
    Whether `fit` resumes from the fitted model, for `n_iter` more epochs.
n_jobs : int, default=None
    Threads over row blocks and chains, in all methods but training. Results do not
    depend on it. None means 1, unless ``joblib.parallel_config`` sets a number.
verbose : int, default=0
    Whether to print a line per epoch, and the progress of annealing.
random_state : int or RandomState instance, default=None
    Seeds training, and the random stream of `gibbs` and `sample`. Copies of a seeded model
    repeat that stream. With None, it differs between copies and between processes.

Attributes
----------
components_ : ndarray of shape (n_components, size, n_inputs)
    The units' weights. A feature is one input, ``(X - offset_) / scale_``, except that a
    categorical or ordinal one has an input for each category or bin.
gate_components_ : ndarray of shape (n_components, n_inputs)
    The gates' weights; zeros for a model without them.
intercept_visible_ : ndarray of shape (n_inputs,)
    The visibles' biases.
intercept_hidden_ : ndarray of shape (n_components, size)
    The units' biases.
intercept_gate_ : ndarray of shape (n_components,)
    The gates' biases.
offset_, scale_ : ndarray of shape (n_features,)
    The transform from the data's units. For Gaussian visibles, ``scale_`` is the learned
    standard deviation of each feature given the hidden layer.
knees_ : ndarray of shape (n_features,)
    The asinh scales. Where one is finite, ``arcsinh(X / knees_)`` replaces X.
factor_weights_, factor_loadings_ : ndarray of shape (n_factors, n_features)
    The factors that dominate the Gaussian features, if any do. Before it is divided by
    ``scale_``, ``Y = X - offset_`` loses ``Y @ factor_weights_.T @ factor_loadings_``.
input_features_ : ndarray of shape (n_inputs,)
    The index of the feature that each input belongs to. Inputs are grouped by family.
input_values_ : ndarray of shape (n_inputs,)
    The category, or the mean of the bin, that each input represents. None denotes a
    feature's only input, or one that several categories share.
families_ : ndarray of shape (n_features,)
    The name of each feature's family.
visible_ : str
    The name that all features share, or ``"mixed"``.
hidden_ : str
    The name of the units' family.
alpha_, l1_ratio_, batch_size_, learning_rate_, solver_, sparsity_target_
    The resolved values of those parameters in the last training. ``learning_rate_`` is the
    gates' step size before the schedule. All are None in a model saved by release 0.1.
n_iter_ : int
    Epochs run, counting each call of `partial_fit` as one.
n_updates_ : int
    The number of minibatch updates that led to the parameters.
history_ : dict of lists
    One value per epoch: ``"reconstruction_error"`` and ``"gate_activity"`` on a fixed
    sample of training rows, ``"validation_error"`` if there are validation rows, and the
    ``"validation_score"`` that early stopping follows, which is measured at most every 20
    updates and is NaN in between. Errors are mean absolute ones: in the data's units, or
    in the probability of each bin or category.
n_features_in_ : int
    Number of features seen in training.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had them."""


def with_shared_docs[T: type](cls: T) -> T:
    """Replace the ``{visible}`` and ``{shared}`` placeholders in a class docstring.

    Entries that follow the second placeholder replace the shared ones of the same name.
    """
    doc = inspect.cleandoc(cls.__doc__ or "")
    cost = inspect.signature(cls).parameters["sparsity_cost"].default
    shared = _SHARED_DOC.replace("{cost}", str(cost))
    override_text = doc.partition("{shared}")[2].partition("\n\n")[0]
    overrides = {entry[1]: entry[0] for entry in _DOC_ENTRY_PATTERN.finditer(override_text)}
    shared = _DOC_ENTRY_PATTERN.sub(lambda entry: overrides.get(entry[1], entry[0]), shared)
    doc = doc.replace("{shared}" + override_text, "{shared}")
    cls.__doc__ = doc.replace("{visible}", _VISIBLE_DOC).replace("{shared}", shared)
    return cls


def add_default_estimator(
    owner: Any, params: dict[str, Any], default: Any
) -> dict[str, Any]:
    """Return `params` for `set_params`, with `default` if they configure no estimator."""
    is_nested = any(name.startswith("estimator__") for name in params)
    if is_nested and params.get("estimator", owner.estimator) is None:
        return params | {"estimator": default}
    return params


def convert_numpy_scalars(params: dict[str, Any]) -> dict[str, Any]:
    """Return parameters with Python's numbers for NumPy's, which can overflow."""
    conversions = (np.integer, int), (np.floating, float)
    return params | {
        name: python_type(value)
        for name, value in params.items()
        for numpy_type, python_type in conversions
        if isinstance(value, numpy_type)
    }


def check_request(
    estimator: Any, architecture: Architecture, previous: ModelState | None
) -> None:
    """Raise if parameters contradict each other, or the `previous` state to resume from."""
    if architecture.capsule_size == 0 and (
        not architecture.has_gate_weights or estimator.output == "units"
    ):
        raise ValueError(
            "capsule_size=0 is the plain RBM, which has gates alone: it needs "
            "gate_weights=True, and has nothing for output='units'."
        )
    if previous is None:
        return
    if (
        (architecture.n_gates, architecture.capsule_size)
        != tuple(previous.intercepts.units.shape)
        or architecture.n_outputs != previous.weights.n_outputs
        or not is_same_family(architecture.unit_family, previous.unit_family)
    ):
        raise ValueError(_ARCHITECTURE_CHANGED_MESSAGE)


def check_families(families: list[str | Family], previous: ModelState) -> None:
    """Raise if `families` differ from those of the `previous` state to resume from."""
    for block in previous.encoder.blocks:
        requested = families if len(families) == 1 else [families[j] for j in block.columns]
        for family in {id(family): family for family in requested}.values():
            if not (
                family in ("auto", block.family.name)
                or is_same_family(family, block.requested_family)
                or is_same_family(family, block.family)
            ):
                raise ValueError(_ARCHITECTURE_CHANGED_MESSAGE)
