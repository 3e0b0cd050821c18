"""The features that `transform` returns, and their inverse.

Features hold the gates first, and then the units gate by gate; `output` selects either part
or both. A convolutional model has such a vector for each pooling region.
"""

from .._backend.arrays import Array, asarray_like, make_zeros, namespace
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._model.convolution import ConvolutionalHiddenLayer
from .._model.hidden import HiddenLayer
from .._model.rbm import GatedRBM
from .gibbs import Evidence, GibbsSampler
from .posterior import Posterior

_N_MEAN_FIELD_STEPS = 30


def count_features(n_gates: int, capsule_size: int, output: str) -> tuple[int, int]:
    """Return the numbers of gates and of units among the features."""
    return n_gates * (output != "units"), n_gates * capsule_size * (output != "gates")


def has_pooling(model: GatedRBM) -> bool:
    """Return whether the features are pooled, so that they are no probabilities."""
    hidden = model.hidden
    return isinstance(hidden, ConvolutionalHiddenLayer) and not hidden.pooling.is_identity


def join_features(gates: Array, units: Array, output: str) -> Array:
    """Return the features for the gates' probabilities and the units' means."""
    if output == "gates" or not units.shape[1]:
        return gates[:, :0] if output == "units" else gates
    units = (units * gates[:, None]).swapaxes(1, 2).reshape(len(gates), -1)
    return units if output == "units" else namespace(gates).concat([gates, units], axis=1)


def split_features(hidden: HiddenLayer, features: Array, output: str) -> Evidence:
    """Return the parts of the hidden state that `features` hold."""
    n_rows = len(features)
    if isinstance(hidden, ConvolutionalHiddenLayer):
        maps = hidden.pooling.invert(features, hidden.ops)
        patches = split_features(hidden.patch_layer, maps, output)
        gates, units = (
            None if a is None else a.reshape(n_rows, -1)
            for a in (patches.gates, patches.gated_units)
        )
        return Evidence(gates=gates, gated_units=units)
    n_gates, n_units = count_features(hidden.n_gates, hidden.capsule_size, output)
    units = features[:, n_gates:].reshape(n_rows, hidden.n_gates, -1 if n_units else 0)
    return Evidence(
        gates=features[:, :n_gates] if n_gates else None,
        gated_units=units.swapaxes(1, 2).reshape(n_rows, -1) if n_units else None,
    )


def compute_features(model: GatedRBM, x: Array, output: str) -> Array:
    """Return the features of complete inputs x."""
    hidden, with_units = model.hidden, output != "gates"
    if not isinstance(hidden, ConvolutionalHiddenLayer):
        return join_features(*model.infer(x, with_units=with_units), output)

    def compute_block(rows: slice) -> Array:
        patches = hidden.split_positions(model.weights.project_to_hidden(x[rows]))
        maps = join_features(
            *hidden.patch_layer.infer_exactly(patches, with_units=with_units), output
        )
        return hidden.pooling.apply(maps, rows.stop - rows.start, model.ops)

    # Blocks this small stay in the processor's cache.
    blocks = make_row_blocks(x.shape[0], model.row_width, model.reference, min_rows=1)
    return map_blocks(compute_block, blocks)


def compute_expected_features(
    posterior: Posterior, x: Array, missing_mask: Array, output: str
) -> Array:
    """Return `compute_features`, averaged over the missing values."""
    return posterior.compute_expectation(
        x, missing_mask, lambda x, _: compute_features(posterior.model, x, output)
    )


def invert_features(
    model: GatedRBM, features: Array, output: str, input_means: Array
) -> Array:
    """Return the expected inputs. Mean-field iteration infers what `features` lack."""
    evidence = split_features(model.hidden, features, output)
    lacks_units = evidence.gated_units is None and model.hidden.capsule_size > 0
    lacks_gates = evidence.gates is None and model.has_gate_weights
    x = make_zeros((len(features), 1), model.reference)
    x = x + asarray_like(input_means, x)
    n_steps = _N_MEAN_FIELD_STEPS if lacks_units or lacks_gates else 1
    return GibbsSampler(model, None, evidence).run(x, n_steps)
