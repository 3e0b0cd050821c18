"""
Anomaly scores
==============

A density model of benign tumors gives malignant ones a low likelihood. To rank rows,
``-free_energy`` is enough; ``log_likelihood`` adds the normalizing constant.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from sklearn_caprbm import CapsuleRBM

X, benign = load_breast_cancer(return_X_y=True)
X_train, X_test, benign_train, benign_test = train_test_split(X, benign, random_state=0)
rbm = CapsuleRBM(10, capsule_size=4, random_state=0).fit(X_train[benign_train == 1])

log_z = rbm.log_partition()
scores = rbm.log_likelihood(X_test, log_partition=log_z)
print(f"log Z lies between {log_z.lower:.2f} and {log_z.upper:.2f}")
print(f"Area under the ROC curve: {roc_auc_score(benign_test, scores):.3f}")

groups = [np.maximum(scores[benign_test == label], -300) for label in (1, 0)]
plt.hist(groups, bins=30, label=["benign", "malignant"])
plt.xlabel("log density, clipped at -300")
plt.legend()
plt.show()
