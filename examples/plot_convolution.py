"""
Convolutional filters for images and DNA
========================================

``ConvolutionalRBM`` learns patterns that may occur at any position in a row.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

from sklearn_caprbm import ConvolutionalRBM
from sklearn_caprbm.plot import FilterDisplay, GateMapDisplay

# %%
# On crops of a photograph, the filters respond to fine contrasts.
photo = load_sample_image("china.jpg").mean(axis=2)
crops = extract_patches_2d(photo, (24, 24), max_patches=600, random_state=0)
X = crops.reshape(len(crops), -1)
rbm = ConvolutionalRBM(24, input_shape=(24, 24, 1), n_iter=15, random_state=0).fit(X)
FilterDisplay.from_estimator(rbm)

# %%
# Each gate has an activation map, shown here for the crop with the highest variance.
crop_index = X.std(axis=1).argmax()
_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), width_ratios=[1, 3])
left.imshow(crops[crop_index], cmap="gray")
left.set_axis_off()
GateMapDisplay.from_estimator(rbm, X[crop_index], ax=right)

# %%
# Three motifs are planted at random positions in random DNA. Each is found by a filter.
rng, motifs = np.random.default_rng(0), ["GATTACAG", "CCGTACGG", "TTGACCTA"]
reads = rng.choice(list("ACGT"), (600, 48))
for read, motif in zip(reads, motifs * 200, strict=True):
    start = rng.integers(41)
    read[start : start + 8] = list(motif)
rbm = ConvolutionalRBM(16, grid=1, random_state=0).fit(reads)
motif_means = rbm.transform(reads).reshape(200, 3, -1).mean(axis=0)
FilterDisplay.from_estimator(
    rbm, gates=(motif_means - motif_means.mean(axis=0)).argmax(axis=1)
)
plt.show()
