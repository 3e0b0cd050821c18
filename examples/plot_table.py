"""
A mixed-type table with missing values
======================================

One model of the wine table imputes missing values, generates samples and predicts the
cultivar. It takes the data frame without preprocessing. This example needs pandas.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from sklearn_caprbm import CapsuleRBM, plot

wine = load_wine(as_frame=True)
table = wine.data.assign(cultivar=wine.target_names[wine.target])
incomplete = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
train, test = train_test_split(incomplete, random_state=0)
rbm = CapsuleRBM(12, capsule_size=4, random_state=0).fit(train)

# %%
# Each missing value is imputed with its expectation, given the rest of its row.
columns = ["alcohol", "flavanoids", "proline", "cultivar"]
print(test[columns].head(), rbm.impute(test)[columns].head(), sep="\n\n")

# %%
# Any discrete column can be predicted from the others.
cultivars, probabilities = rbm.conditional_proba(test, "cultivar")
predictions = cultivars[probabilities.argmax(axis=1)]
print(f"Accuracy: {(predictions == table.cultivar[test.index]).mean():.0%}")

# %%
# Samples conditioned on one cultivar, compared with the real wines of that cultivar.
generated = rbm.sample(2000, given={"cultivar": "class_2"})
real = table[table.cultivar == "class_2"]
plot.ColumnDistributionDisplay(real, generated, columns=table.columns[5:13]).plot()

# %%
# Each gate's projective field: red features increase when it is on, and blue ones decrease.
plot.ProjectiveFieldDisplay.from_estimator(rbm, train)
plt.show()
