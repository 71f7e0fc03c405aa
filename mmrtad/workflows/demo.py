"""`mmrtad demo`: the whole recipe on generated pictures."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mmrtad.workflows.drawing import draw_data_set
from mmrtad.workflows.fit import fit
from mmrtad.workflows.options import FitOptions
from mmrtad.workflows.preflight import Say

_SIZE = 128


def demo(out: Path, device: str = "auto", say: Say = print) -> dict | None:
    data = out / "generated_pictures"
    if not data.exists():
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".drawing", dir=out) as scratch:  # all of it or nothing
            draw_data_set(Path(scratch, "set"), {"train": 480, "val": 120}, _SIZE)
            Path(scratch, "set").rename(data)
    say("The demo trains a narrow RTAD on generated drawings. They are not photographs.")
    schedule = FitOptions(
        data,
        out,
        model="rtad_demo.py",
        size=_SIZE,
        batch=16,
        epochs=14,
        finetune_epochs=5,
        device=device,
    )
    return fit(schedule, say)
