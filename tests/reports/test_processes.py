"""Sampling in parallel, joblib's configuration, and Numba's cache and switches."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_caprbm import DeepBeliefNetwork
from sklearn_caprbm._backend.row_blocks import map_in_threads

PROJECT_ROOT = Path(__file__).parents[2]


def sample_in_threads(model):
    tasks = (joblib.delayed(model.sample)(5) for _ in range(8))
    return {rows.tobytes() for rows in joblib.Parallel(2, backend="threading")(tasks)}


def sample_from_pickled_copies(model):
    """Sample as joblib's worker processes do, each from its own copy of the model."""
    return {pickle.loads(pickle.dumps(model)).sample(5).tobytes() for _ in range(8)}


def run_python(code, directory, **environment):
    options = {"cwd": directory, "env": os.environ | environment, "text": True}
    return subprocess.check_output([sys.executable, "-B", "-c", code], **options).strip()


@pytest.mark.parametrize(
    "sample_in_parallel", [sample_from_pickled_copies, sample_in_threads]
)
def test_unseeded_samples_are_distinct(make_rbm, binary, sample_in_parallel):
    layer = make_rbm(random_state=None)
    for model in DeepBeliefNetwork([layer, layer]).fit(binary), layer.fit(binary):
        assert len(sample_in_parallel(model)) == 8


def test_seeded_samples_in_threads_equal_sequential_samples(make_rbm, binary):
    rbm = make_rbm().fit(binary)
    expected = {rbm.sample(5).tobytes() for _ in range(8)}
    assert len(expected) == 8
    assert sample_in_threads(rbm.fit(binary)) == expected


def test_forked_process_has_distinct_samples(make_rbm, binary, monkeypatch):
    rbm = make_rbm(random_state=None).fit(binary)
    child = object.__new__(type(rbm))
    vars(child).update(vars(rbm))
    parent_samples, child_id = rbm.sample(5), os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child_id)
    assert not np.array_equal(child.sample(5), parent_samples)


def test_global_seed_makes_an_unseeded_model_repeatable(make_rbm, binary):
    def fit_and_sample():
        np.random.seed(0)
        rbm = make_rbm(random_state=None).fit(binary)
        return rbm.sample(5), pickle.dumps(rbm)

    for first, second in zip(fit_and_sample(), fit_and_sample(), strict=True):
        assert_array_equal(first, second)


def test_n_jobs_follows_the_joblib_configuration():
    def find_threads():
        return set(map_in_threads(lambda _: threading.current_thread(), [0, 1], None))

    assert find_threads() == {threading.current_thread()}
    with joblib.parallel_config(n_jobs=2):
        assert threading.current_thread() not in find_threads()


def test_large_fit_without_jit():
    code = """
import numpy as np, sklearn_caprbm
X = np.random.default_rng(0).random((500, 100)) < 0.3
print(sklearn_caprbm.SubspaceRBM(n_iter=1).fit_transform(X).shape)
"""
    assert run_python(code, PROJECT_ROOT, NUMBA_DISABLE_JIT="1") == "(500, 256)"


def test_kernel_cache_is_invalidated_by_a_change_in_another_file(tmp_path):
    pytest.importorskip("numba")
    from sklearn_caprbm._backend.kernels import launch

    # A package with only launch.py spares each process the import of scikit-learn.
    (kernels := tmp_path / "kernels").mkdir()
    shutil.copy(launch.__file__, kernels)
    (kernels / "probe.py").write_text("""
from .launch import kernel
from .probe_helper import get_constant

@kernel("int64")
def add_constant(value):
    return value + get_constant()
""")
    code = """
from kernels.probe import add_constant
compiled = add_constant("float32")
print(compiled(0), len(compiled.stats.cache_hits))
"""
    source = "from .launch import jit_inline\nget_constant = jit_inline(lambda: {})\n"
    (kernels / "probe_helper.py").write_text(source.format(1))
    assert [run_python(code, tmp_path) for _ in range(2)] == ["1 0", "1 1"]
    (kernels / "probe_helper.py").write_text(source.format(2))
    assert run_python(code, tmp_path) == "2 0"
