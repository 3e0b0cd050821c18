"""
What capsules learn
===================

A few gates are easier to read than hundreds of hidden units.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sklearn_caprbm import CapsuleRBM, plot

X, y = load_digits(return_X_y=True)
rbm = CapsuleRBM(20, capsule_size=6, n_iter=60, random_state=0).fit(X)

# %%
# Each class has its own pattern of gates, although training saw no labels.
plot.ActivitySpectrumDisplay.from_estimator(rbm, X[:300], y[:300])

# %%
# The weights of each gate and its units, and one digit as the sum of its capsules.
plot.FilterDisplay.from_estimator(rbm)
plot.DecompositionDisplay.from_estimator(rbm, X[0])
plt.show()
