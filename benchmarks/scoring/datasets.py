"""The data sets of the scorecard, with their training and test splits."""

import gzip
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn import datasets as bundled
from sklearn.model_selection import train_test_split

from . import synthetic


@dataclass(frozen=True)
class Split:
    """Rows, with their targets if the data set has any."""

    X: object
    y: object = None

    def __len__(self):
        return len(self.X)

    def take(self, indices):
        X = self.X.iloc[indices] if isinstance(self.X, pd.DataFrame) else self.X[indices]
        return Split(X, None if self.y is None else np.asarray(self.y)[indices])

    def split(self, test_fraction):
        split_indices = train_test_split(
            np.arange(len(self)), test_size=test_fraction, random_state=0
        )
        return [self.take(indices) for indices in split_indices]

    def head(self, n_rows):
        return self.take(np.arange(min(n_rows, len(self))))


@dataclass(frozen=True)
class Dataset:
    """The splits of one data set.

    `target` is the name of a table's target column. `input_shape` is the shape of one
    sample, for images and signals.
    """

    train: Split
    test: Split
    validation: Split = None
    target: str = None
    input_shape: tuple = None

    def with_validation_as_test(self):
        """Return the data set with validation rows in place of its test rows."""
        if self.validation is not None:
            return replace(self, test=self.validation)
        train, test = self.train.split(0.2)
        return replace(self, train=train, test=test)

    def truncate(self, n_train, n_test):
        return replace(self, train=self.train.head(n_train), test=self.test.head(n_test))


def load_toy(name, _):
    X, y = getattr(bundled, f"load_{name}")(return_X_y=True)
    return Dataset(*Split(X, y).split(0.3))


def load_synthetic(name, _):
    return Dataset(*Split(*getattr(synthetic, f"make_{name}")()).split(0.3))


def load_labeled(name, data_directory):
    arrays = np.load(data_directory / f"{name}.npz")
    if "X" in arrays:
        return Dataset(*Split(arrays["X"], arrays["y"]).split(0.3))
    train, test = (Split(arrays[f"X_{n}"], arrays[f"y_{n}"]) for n in ("train", "test"))
    train = train.take(np.random.default_rng(0).permutation(len(train)))
    validation = train.take(np.arange(50_000, 60_000)) if len(train) == 60_000 else None
    return Dataset(train.head(10_000), test, validation)


def load_sampled_mnist(_, data_directory):
    data, rng = load_labeled("mnist", data_directory), np.random.default_rng(0)
    splits = data.train, data.test, data.validation
    return Dataset(*(Split(1.0 * (rng.integers(0, 255, p.X.shape) < p.X)) for p in splits))


def load_binary(name, data_directory):
    arrays = np.load(data_directory / f"{name}.npz")
    rng = np.random.default_rng(0)
    return Dataset(
        *(Split(rng.permutation(arrays[f"X_{n}"])) for n in ("train", "test", "valid"))
    )


def load_anomalies(name, data_directory):
    """Train on half of the normal rows, and evaluate on the rest and the anomalies."""
    if name == "malignant":
        X, benign = bundled.load_breast_cancer(return_X_y=True)
        rows = Split(X, 1 - benign)
    else:
        rows = Split(**np.load(data_directory / f"{name}.npz"))
    train, normal_test = train_test_split(
        np.flatnonzero(rows.y == 0), test_size=0.5, random_state=0
    )
    evaluation_rows = rows.take(np.r_[normal_test, np.flatnonzero(rows.y)])
    return Dataset(rows.take(train), *evaluation_rows.split(0.3))


def load_adult(_, data_directory):
    splits = (pd.read_csv(data_directory / f"adult_{n}.csv.gz") for n in ("train", "test"))
    return Dataset(*map(Split, splits), target="income")


def load_housing(_, data_directory):
    table = (
        pd.read_csv(data_directory / "housing.csv.gz")
        .dropna()
        .sample(frac=1, random_state=0)
    )
    return Dataset(
        Split(table[:16_000]), Split(table[16_000:]), target="median_house_value"
    )


def load_penguins(_, data_directory):
    table = pd.read_csv(data_directory / "penguins.csv").dropna()
    return Dataset(*Split(table).split(0.3), target="species")


def load_kunitz(_, data_directory):
    with gzip.open(data_directory / "kunitz.fasta.gz", "rt") as file:
        sequences = [list(line.strip()) for line in file if not line.startswith(">")]
    return Dataset(*Split(pd.DataFrame(sequences).add_prefix("site")).split(0.2))


def load_filmtrust(_, data_directory):
    """Load one row per rating, with the user and item indices as X and the value as y."""
    table = pd.read_csv(data_directory / "filmtrust.csv.gz").sample(frac=1, random_state=0)
    indices = table[["user", "item"]].apply(lambda column: pd.factorize(column)[0])
    rows = Split(indices.to_numpy(), table["rating"].to_numpy())
    return Dataset(*(rows.take(np.flatnonzero(table["test"] == flag)) for flag in (0, 1)))


_TABLE_JOBS = "features", "labels", "impute20", "impute50", "draws"
_IMAGE_JOBS = "features", "labels", "impute20", "classes"
_BINARY_JOBS = "impute20", "likelihood", "draws"
_WIDE_TABLE_JOBS = "features", "impute20", "draws"
_STREAM_JOBS = tuple(
    f"stream_{name}"
    for name in ("reference", "shuffled", "sorted", "by_class", "uneven", "reloaded")
)
_INPUT_SHAPES = {"digits": (8, 8, 1), "semeion": (16, 16, 1), "signals": (64, 1)}
_LOADER_AND_JOBS = {
    "iris": (load_toy, *_TABLE_JOBS, "likelihood"),
    "wine": (load_toy, *_TABLE_JOBS, "likelihood"),
    "breast_cancer": (load_toy, *_TABLE_JOBS, "likelihood"),
    "diabetes": (load_toy, *_TABLE_JOBS, "likelihood"),
    "linnerud": (load_toy, "impute50", "likelihood"),
    "penguins": (load_penguins, *_TABLE_JOBS),
    "adult": (load_adult, *_TABLE_JOBS, "synthesis"),
    "housing": (load_housing, *_TABLE_JOBS, "synthesis", *_STREAM_JOBS, "stream_cluster"),
    "malignant": (load_anomalies, "anomalies"),
    "cardio": (load_anomalies, "anomalies"),
    "satellite": (load_anomalies, "anomalies"),
    "filmtrust": (load_filmtrust, "ratings"),
    "kunitz": (load_kunitz, "impute20", "couplings"),
    "nltcs": (load_binary, *_BINARY_JOBS),
    "mushrooms": (load_binary, *_BINARY_JOBS),
    "dna": (load_binary, *_BINARY_JOBS),
    "nips": (load_binary, *_BINARY_JOBS),
    "digits": (load_toy, *_IMAGE_JOBS, *_STREAM_JOBS),
    "semeion": (load_labeled, *_IMAGE_JOBS, "likelihood", *_STREAM_JOBS),
    "mnist": (load_labeled, *_IMAGE_JOBS),
    "sampled_mnist": (load_sampled_mnist, "likelihood"),
    "fashion_mnist": (load_labeled, *_IMAGE_JOBS),
    "cifar_small": (load_labeled, *_IMAGE_JOBS),
    "common_factor": (load_synthetic, *_WIDE_TABLE_JOBS, *_STREAM_JOBS, "stream_cluster"),
    "log_scale": (load_synthetic, *_WIDE_TABLE_JOBS, *_STREAM_JOBS),
    "many_zeros": (load_synthetic, *_WIDE_TABLE_JOBS),
    "signals": (load_synthetic, *_STREAM_JOBS),
}


def load_data(name, data_directory):
    loader = _LOADER_AND_JOBS[name][0]
    return replace(loader(name, data_directory), input_shape=_INPUT_SHAPES.get(name))


JOBS_BY_DATASET = {name: entry[1:] for name, entry in _LOADER_AND_JOBS.items()}
BUNDLED_DATASETS = {
    name
    for name, entry in _LOADER_AND_JOBS.items()
    if entry[0] in (load_toy, load_synthetic)
} | {"malignant"}
