"""Capsule and subspace restricted Boltzmann machines as scikit-learn estimators."""

from . import exceptions, families
from ._capsule import CapsuleRBM
from ._convolutional import ConvolutionalRBM
from ._deep import DeepBeliefNetwork
from ._imputer import RBMImputer
from ._inference.partition import LogPartition
from ._subspace import SubspaceRBM
from ._supervised.classifier import RBMClassifier
from ._supervised.regressor import RBMRegressor

__version__ = "0.1.0"
__all__ = [
    "CapsuleRBM",
    "ConvolutionalRBM",
    "DeepBeliefNetwork",
    "LogPartition",
    "RBMClassifier",
    "RBMImputer",
    "RBMRegressor",
    "SubspaceRBM",
    "exceptions",
    "families",
]
