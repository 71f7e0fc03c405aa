import gc
import os
import shutil
import sys
from pathlib import Path

# Tests run side by side, and start processes of their own: spinning threads would starve them.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if sys.platform == "linux":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

import mmrtad  # before any of mmdet, which needs its stand-in ops

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # MMEngine collects for each data set, and would walk all that is imported


@pytest.fixture(autouse=True)
def seeded_in_mmdet_scope():
    import mmdet  # noqa: F401
    import numpy as np
    from mmengine import init_default_scope

    init_default_scope("mmdet")
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture
def said(caplog):
    """Gives the messages that the package has logged."""
    caplog.set_level("INFO", "mmrtad")
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("mmrtad")]


@pytest.fixture(scope="session")
def real_data():
    if "MMRTAD_TEST_DATA" not in os.environ:
        pytest.skip("MMRTAD_TEST_DATA is not set")
    return Path(os.environ["MMRTAD_TEST_DATA"]).resolve()


def made_once(tmp_path_factory, name, make):
    """One folder for all of pytest-xdist's workers, kept if MMRTAD_FIXTURE_CACHE is set."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = Path(os.getenv("MMRTAD_FIXTURE_CACHE", base), name)
    with FileLock(f"{folder}.lock"):
        if not folder.with_suffix(".done").exists():
            make(folder)
            folder.with_suffix(".done").touch()
    return folder


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    from mmrtad.utils.toy_data import draw_data_set

    make = lambda folder: draw_data_set(folder, {"train": 32, "val": 9}, size=64)
    return made_once(tmp_path_factory, "drawn", make)


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, drawn):
    """A tiny model that has been through all three phases, and finds something."""
    from helpers import tiny_fit

    make = lambda out: tiny_fit(drawn, out, epochs=25, keep=0.9, finetune_epochs=5)
    return made_once(tmp_path_factory, "fitted", make)


@pytest.fixture(scope="session")
def exported(tmp_path_factory, fitted):
    from mmrtad import export

    path = tmp_path_factory.mktemp("exported") / "modèle.onnx"
    export(fitted / "model.pth", out=path)
    return path


@pytest.fixture(scope="session")
def cameras(tmp_path_factory):
    from camera_frames import write_cameras

    make = lambda folder: write_cameras(folder, {"train": range(12), "val": range(20, 24)})
    return made_once(tmp_path_factory, "cameras", make)


@pytest.fixture(scope="session")
def fitted_with_context(tmp_path_factory, cameras):
    """A tiny model for fixed cameras that has been through all three phases, with its export."""
    from helpers import tiny_fit

    def make(out):
        tiny_fit(cameras, out, size=128, epochs=16, keep=0.96, finetune_epochs=3)
        mmrtad.export(out / "model.pth", out=out / "model.onnx")

    return made_once(tmp_path_factory, "fitted_with_context", make)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment for a process that sees only the wheel's copy of the package."""
    from helpers import REPOSITORY, python

    def make(root):
        source, ignored = root / "source", shutil.ignore_patterns("__pycache__")
        for name in ("mmrtad", "configs", "tools"):
            shutil.copytree(REPOSITORY / name, source / name, ignore=ignored)
        for file in filter(Path.is_file, REPOSITORY.iterdir()):
            shutil.copy(file, source)
        python("-m", "build", "--no-isolation", "--outdir", root, source)  # by way of the sdist
        alone = ["--no-deps", "--no-index", "--target", root / "site"]
        python("-m", "pip", "install", *alone, *root.glob("*.whl"))

    site = made_once(tmp_path_factory, "wheel", make) / "site"
    path = os.pathsep.join([str(site / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    return os.environ | {"PYTHONPATH": str(site), "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
