"""
Image completion
================

30% of the pixels are missing, both in the training rows and in the test rows.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from sklearn_caprbm import CapsuleRBM, plot

X, _ = load_digits(return_X_y=True)
X_missing = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
X_train, X_test, X_true = X_missing[:1300], X_missing[1300:], X[1300:]

imputations = {
    "column means": SimpleImputer().fit(X_train).transform(X_test),
    "KNNImputer": KNNImputer().fit(X_train).transform(X_test),
    "IterativeImputer": IterativeImputer(tol=0.1).fit(X_train).transform(X_test),
    "CapsuleRBM": CapsuleRBM(random_state=0).fit(X_train).impute(X_test),
}
for name, X_imputed in imputations.items():
    errors = (X_imputed - X_true)[np.isnan(X_test)]
    print(f"{name}: squared error {(errors**2).mean():.2f}")

# %%
# From the top: the original images, the model's input, and its imputation.
images = np.vstack([X_true[:12], X_test[:12], imputations["CapsuleRBM"][:12]])
display = plot.ImageGridDisplay(images, n_columns=12).plot()
display.im_.set_cmap(plt.get_cmap("gray").with_extremes(bad="lightblue"))
plt.show()
