"""Overflow-safe sigmoid, softplus and logsumexp."""

from .arrays import Array, may_exceed, namespace


def get_exp_limits(array: Array) -> tuple[float, int]:
    """Return two limits for the dtype of `array`.

    They are the logit above which softplus is linear to machine precision, and the
    number of exponentials of that logit that can be multiplied without overflow.
    """
    return (21.0, 4) if array.dtype == namespace(array).float32 else (37.0, 19)


def compute_clipped_exp(logits: Array) -> tuple[Array, Array]:
    """Return the exponential of `logits` clipped from above, and the clipped excess.

    The excess is None if no entry needs clipping.
    """
    xp = namespace(logits)
    max_logit, _ = get_exp_limits(logits)
    if not may_exceed(logits, max_logit):
        return xp.exp(logits), None
    clipped = logits.clip(-xp.inf, max_logit)
    excess = logits - clipped
    return xp.exp(clipped, out=clipped), excess


def sigmoid(logits: Array) -> Array:
    """Return ``1 / (1 + exp(-logits))``, several times faster than SciPy's expit."""
    xp = namespace(logits)
    # The lower bound keeps products of probabilities from becoming subnormal (slow).
    odds = logits.clip(-40.0 if logits.dtype == xp.float32 else -300.0, 40.0)
    xp.exp(odds, out=odds)
    odds /= odds + 1
    return odds


def softplus(logits: Array) -> Array:
    """Return ``log(1 + exp(logits))``."""
    out, excess = compute_clipped_exp(logits)
    out += 1
    namespace(out).log(out, out=out)
    if excess is not None:
        out += excess
    return out


def logsumexp(log_values: Array) -> Array:
    """Return ``log(sum(exp(log_values)))`` along axis 1."""
    xp = namespace(log_values)
    maximum = xp.max(log_values, axis=1)
    # The lower bound avoids subnormal numbers, which are slow.
    return maximum + xp.log(xp.exp((log_values - maximum[:, None]).clip(-60, None)).sum(1))
