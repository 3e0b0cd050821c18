"""Visualizations of fitted models, following scikit-learn's Display API.

``from_estimator`` computes and plots, the constructor stores, and ``plot`` plots. They
need matplotlib, from the ``[plot]`` extra, and a model with NumPy arrays.
"""

from ._activity import ActivitySpectrumDisplay, TrainingCurveDisplay
from ._maps import GateMapDisplay
from ._rows import ColumnDistributionDisplay, ImageGridDisplay
from ._weights import DecompositionDisplay, FilterDisplay, ProjectiveFieldDisplay

__all__ = [
    "ActivitySpectrumDisplay",
    "ColumnDistributionDisplay",
    "DecompositionDisplay",
    "FilterDisplay",
    "GateMapDisplay",
    "ImageGridDisplay",
    "ProjectiveFieldDisplay",
    "TrainingCurveDisplay",
]
