"""A test oracle: the papers' energy functions, summed over a grid of every variable.

It shares no code with the engine, and reads only public fitted attributes.
"""

from collections import Counter
from itertools import product

import numpy as np
from scipy import special, stats

from sklearn_caprbm import CapsuleRBM, SubspaceRBM
from sklearn_caprbm.families import Binomial

PARAMETERS = (
    "components_",
    "gate_components_",
    "intercept_visible_",
    "intercept_hidden_",
    "intercept_gate_",
)
GAUSSIAN_SPACING = 0.75
GRIDS = {
    "bernoulli": np.arange(2.0),
    "binomial": np.arange(4.0),
    "categorical": np.arange(3.0),
    "poisson": np.arange(30.0),
    "gaussian": np.arange(-12, 12.1, GAUSSIAN_SPACING),
}
BOUNDED = ("bernoulli", "binomial", "categorical")
# The (visible, hidden) families that have a joint distribution.
PAIRS = [
    (visible, hidden)
    for visible, hidden in product(GRIDS, GRIDS)
    if hidden != "categorical"
    and (visible in BOUNDED or hidden in BOUNDED or visible == hidden == "gaussian")
]
# Arguments of `make_tiny_model` that cover both papers' models and every pair.
MODELS = [
    {"kind": "subspace"},
    {"kind": "subspace", "visible": "gaussian"},
    {"kind": "subspace", "visible": "categorical"},
    {"gate_weights": False},
    {"shape": (4, 3, 0)},
    {"shape": (3, 1, 7)},
    *({"visible": visible, "hidden": hidden} for visible, hidden in PAIRS),
]
# A subset with both papers' models and each family, for the costlier Monte Carlo tests.
REPRESENTATIVE_MODELS = [
    {"kind": "subspace"},
    {"kind": "subspace", "visible": "gaussian"},
    {"visible": "categorical", "hidden": "poisson"},
    {"visible": "poisson", "hidden": "binomial"},
    {"visible": "binomial", "hidden": "gaussian"},
    {"visible": "gaussian", "hidden": "gaussian"},
]


def format_model_id(spec):
    """Return the pytest ID of an entry of `MODELS`."""
    return "-".join(str(value) for value in spec.values())


def compute_log_base(family, values):
    """Return the log base measure of `family` at each of `values`."""
    if family == "gaussian":
        return stats.norm.logpdf(values)
    if family == "poisson":
        return -special.gammaln(values + 1)
    if family == "binomial":
        return np.log(special.comb(3, values))
    return 0 * values


def get_log_spacing(family):
    """Return the log of the quadrature weight of one point of ``GRIDS[family]``."""
    return np.log(GAUSSIAN_SPACING) if family == "gaussian" else 0.0


def make_grid(values, n_columns):
    """Return every row of `n_columns` entries from `values`, in lexicographic order."""
    rows = list(product(values, repeat=n_columns))
    return np.array(rows).reshape(len(rows), n_columns)


def make_training_data(family, n_features, n_rows=60):
    """Return independent random values in the support of `family`."""
    rng = np.random.default_rng(0)
    if family == "gaussian":
        return rng.normal(5, 3, (n_rows, n_features))
    return rng.choice(GRIDS[family][:4], (n_rows, n_features))


def randomize_parameters(rbm, std, rng):
    """Assign normal variates to each parameter that `rbm` has, and return `rbm`."""
    for name in PARAMETERS:
        if name != "gate_components_" or getattr(rbm, "gate_weights", False):
            setattr(rbm, name, rng.normal(0, std, getattr(rbm, name).shape))
    return rbm


def make_tiny_model(
    kind="capsule", visible="bernoulli", hidden="bernoulli", shape=None, **params
):
    """Return a model with random parameters. `shape` is (features, gates, gate size)."""
    is_bounded = visible in BOUNDED and hidden in BOUNDED
    n_features, n_gates, size = shape or ((3, 2, 2) if is_bounded else (2, 2, 1))
    params |= {"visible": visible, "n_iter": 0, "random_state": 0}
    if kind == "subspace":
        rbm = SubspaceRBM(n_gates, subspace_size=size, **params)
    else:
        family = Binomial(3) if hidden == "binomial" else hidden
        rbm = CapsuleRBM(n_gates, capsule_size=size, hidden=family, **params)
    rbm.fit(make_training_data(visible, n_features))
    # With larger parameters, unbounded variables would have mass outside their grids.
    std = 1.0 if {visible, hidden} <= {"bernoulli", "categorical"} else 0.25
    std = 0.2 if hidden == "poisson" else std
    return randomize_parameters(rbm, std, np.random.default_rng(1))


class BruteForce:
    """The distribution of a fitted `rbm`, by enumeration.

    Attributes
    ----------
    X : ndarray of shape (n_visible_states, n_features)
        Every visible state, in the user's units.
    gates : ndarray of shape (n_hidden_states, n_gates)
    units : ndarray of shape (n_hidden_states, n_gates, n_units)
        Every hidden state.
    """

    def __init__(self, rbm):
        self.rbm, self.visible, self.hidden = rbm, rbm.visible_, rbm.hidden_
        self.parameters = {name: np.array(getattr(rbm, name)) for name in PARAMETERS}
        self.offset, self.scale = rbm.offset_, rbm.scale_
        n_gates, size = rbm.intercept_hidden_.shape
        gates = make_grid([0.0, 1.0], n_gates)
        units = make_grid(GRIDS[self.hidden], n_gates * size)
        self.gates = gates.repeat(len(units), axis=0)
        self.units = np.tile(units, (len(gates), 1)).reshape(len(self.gates), n_gates, size)
        self.X = make_grid(GRIDS[self.visible], len(self.scale)) * self.scale + self.offset

    def encode(self, X):
        x = (X - self.offset) / self.scale
        if self.visible == "categorical":
            return np.eye(3)[x.astype(int)].reshape(len(x), -1)
        return x

    def compute_negative_energy(self, X):
        """Return -E for each row of X and each hidden state, by the model's own paper."""
        W, omega, a, b, c = self.parameters.values()
        x, z, h = self.encode(X), self.gates, self.units
        # A subspace unit has its bias only while its gate is on.
        biased = h * z[:, :, None] if isinstance(self.rbm, SubspaceRBM) else h
        visible = x @ a + compute_log_base(self.visible, x).sum(axis=1)
        hidden = compute_log_base(self.hidden, h) + get_log_spacing(self.hidden)
        hidden = (hidden + b * biased).sum(axis=(1, 2)) + z @ c
        logits = np.einsum("sk,skj,kjd->sd", z, h, W) + z @ omega
        return visible[:, None] + hidden + x @ logits.T

    def compute_free_energy(self, X):
        return -special.logsumexp(self.compute_negative_energy(X), axis=1)

    def compute_posterior(self, X):
        return special.softmax(self.compute_negative_energy(X), axis=1)

    def compute_log_spacings(self):
        """Return the log of the grid's spacing along each feature, in the user's units."""
        return get_log_spacing(self.visible) + np.log(self.scale)

    def compute_log_partition(self):
        log_sum = special.logsumexp(-self.compute_free_energy(self.X))
        return log_sum + self.compute_log_spacings().sum()

    def compute_probabilities(self):
        """Return the probability of each row of `self.X`."""
        return special.softmax(-self.compute_free_energy(self.X))

    def compute_log_likelihood(self, X):
        """Return the mean over the rows of X."""
        return -self.compute_free_energy(X).mean() - self.compute_log_partition()

    def compute_pseudo_likelihood(self, row):
        total = -len(row) * self.compute_free_energy(row[None])[0]
        for j in range(len(row)):
            variants = np.tile(row, (len(GRIDS[self.visible]), 1))
            variants[:, j] = GRIDS[self.visible] * self.scale[j] + self.offset[j]
            total -= special.logsumexp(-self.compute_free_energy(variants))
        return total - self.compute_log_spacings().sum()

    def compute_gradient(self, X, name):
        """Return the gradient of `compute_log_likelihood`, by central differences."""
        parameter, step = self.parameters[name], 1e-5
        differences = np.zeros(parameter.shape)
        for index in np.ndindex(parameter.shape):
            for sign in (1, -1):
                parameter[index] += sign * step
                differences[index] += sign * self.compute_log_likelihood(X)
                parameter[index] -= sign * step
        return differences / (2 * step)

    def compute_frequencies(self, samples):
        """Return the fraction of `samples` that equal each row of `self.X`."""
        counts = Counter(map(tuple, samples.tolist()))
        return np.array([counts[tuple(row)] for row in self.X.tolist()]) / len(samples)
