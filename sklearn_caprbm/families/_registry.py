"""The built-in families by name, and the compatibility of visible and hidden families."""

from ._base import Family
from ._bernoulli import Bernoulli
from ._binomial import Binomial
from ._categorical import Categorical, Ordinal
from ._gaussian import Gaussian
from ._poisson import Poisson

BUILT_IN_FAMILIES: dict[str, type[Family]] = {
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "categorical": Categorical,
    "gaussian": Gaussian,
    "ordinal": Ordinal,
    "poisson": Poisson,
}


def as_family(family: str | Family) -> Family:
    """Return the built-in family named `family`, or `family` if it is an instance."""
    return BUILT_IN_FAMILIES[family]() if isinstance(family, str) else family


def is_same_family(first: str | Family, second: str | Family) -> bool:
    """Return whether two names or instances give the same family and parameters."""
    first, second = as_family(first), as_family(second)
    return type(first) is type(second) and repr(vars(first)) == repr(vars(second))


def needs_bounded_weights(visible: Family, hidden: Family) -> bool:
    """Return whether the joint distribution needs unit weights of spectral norm < 1."""
    return visible.growth == hidden.growth == 2


def check_family_pair(visible: Family, hidden: Family) -> None:
    """Raise a ValueError if `visible` and `hidden` have no joint distribution."""
    if isinstance(hidden, Categorical):
        raise ValueError(f"The {hidden.name} family is for visible units only.")
    has_bounded_family = min(visible.growth, hidden.growth) == 1
    if not has_bounded_family and not needs_bounded_weights(visible, hidden):
        raise ValueError(
            f"visible={visible.name!r} and hidden={hidden.name!r} have no joint "
            "distribution: both are unbounded, and their interaction term dominates their "
            "base measures, so the density cannot be normalized. Use a bounded family "
            "(bernoulli or binomial) for one of them, or gaussian for both."
        )
