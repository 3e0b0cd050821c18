"""
Error against the number of labels
==================================

``RBMClassifier`` also learns from the unlabeled digits. The RBM is pre-trained
once, and frozen so that each classifier starts from a copy of it.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklearn_caprbm import RBMClassifier, SubspaceRBM

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
rbm = FrozenEstimator(SubspaceRBM(128, random_state=0).fit(X))

label_counts, errors = [40, 120, 400], {"RBMClassifier": [], "LogisticRegression": []}
for n_labels in label_counts:
    X_labeled, X_unlabeled, y_labeled, _ = train_test_split(
        X, y, train_size=n_labels, stratify=y, random_state=0
    )
    for model in (
        RBMClassifier(rbm, max_updates=500, random_state=0).fit(
            X_labeled, y_labeled, X_unlabeled=X_unlabeled
        ),
        LogisticRegression(alpha=0.1, max_iter=1000).fit(X_labeled, y_labeled),
    ):
        errors[type(model).__name__].append(100 * (1 - model.score(X_test, y_test)))

for name, model_errors in errors.items():
    plt.semilogx(label_counts, model_errors, "o-", label=name)
plt.gca().set(xlabel="labeled images", ylabel="test error (%)", ylim=0)
plt.xticks(label_counts, label_counts)
plt.minorticks_off()
plt.legend()
plt.show()
