"""
Motifs in sequences
===================

Two motifs are planted in random DNA, each in a third of the sequences. The model takes the
characters as categorical features, and its gates detect the motifs.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_caprbm import CapsuleRBM, plot

rng = np.random.default_rng(0)
sequences = rng.choice(list("ACGT"), (3000, 30))
for start, motif in ((3, "TATAAT"), (18, "GGCCAATC")):
    sequences[rng.random(3000) < 1 / 3, start : start + len(motif)] = list(motif)

rbm = CapsuleRBM(4, capsule_size=1, random_state=0).fit(sequences)
print(*map("".join, rbm.sample(5)), sep="\n")

# %%
# A letter above the line turns the gate on, and one below it turns the gate off.
plot.FilterDisplay.from_estimator(rbm)
plt.show()
