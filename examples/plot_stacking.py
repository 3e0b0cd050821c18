"""
A deep belief network
=====================

Each layer trains on the gate probabilities of the one below. The first plot shows the
projective field of each top-layer gate, and the second shows samples from the network.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sklearn_caprbm import CapsuleRBM, DeepBeliefNetwork, SubspaceRBM, plot

X, _ = load_digits(return_X_y=True)
layers = [SubspaceRBM(128), CapsuleRBM(24, capsule_size=8)]
dbn = DeepBeliefNetwork(layers, random_state=0).fit(X)

plot.ProjectiveFieldDisplay.from_estimator(dbn, X)
plot.ImageGridDisplay(dbn.sample(24), n_columns=8).plot()
plt.show()
