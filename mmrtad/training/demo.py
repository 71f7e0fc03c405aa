"""`mmrtad demo`: the whole recipe on generated images."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from mmrtad.training.fit import fit
from mmrtad.training.options import FitOptions
from mmrtad.training.summary import FitResult
from mmrtad.utils.toy_data import draw_data_set

logger = logging.getLogger(__name__)

_SIZE = 128


def demo(out: Path, device: str = "auto") -> FitResult:
    """Draw a data set in `out`, unless it is there, and fit a narrow RTAD to it."""
    data = out / "generated_pictures"
    if not data.exists():
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".drawing", dir=out) as scratch:  # all of it or nothing
            draw_data_set(Path(scratch, "set"), {"train": 480, "val": 120}, _SIZE)
            Path(scratch, "set").rename(data)
    logger.info("The demo trains a narrow RTAD on generated drawings. They are not photographs.")
    schedule = FitOptions(
        data=data,
        out=out,
        model="rtad_demo.py",
        size=_SIZE,
        batch=16,
        epochs=14,
        finetune_epochs=5,
        device=device,
    )
    return fit(schedule)
