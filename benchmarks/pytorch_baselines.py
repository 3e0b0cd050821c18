"""One epoch of each PyTorch baseline, without its logging and checkpoints."""

import logging
from importlib.util import find_spec


def fit_learnergy(X, n_hidden, batch_size):
    import torch
    from learnergy.models.bernoulli import RBM

    logging.disable(logging.INFO)
    data = torch.from_numpy(X).float()
    dataset = torch.utils.data.TensorDataset(data, torch.zeros(len(data)))
    RBM(X.shape[1], n_hidden, learning_rate=0.05).fit(dataset, batch_size, epochs=1)


PYTORCH_BASELINES = {"learnergy": fit_learnergy} if find_spec("learnergy") else {}
