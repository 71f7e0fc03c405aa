"""The only code that knows the stack's versions and missing ops."""

from mmrtad.compat.checkpoints import allow_mmengine_checkpoints
from mmrtad.compat.ops import supply_missing_ops


def patch_stack() -> None:
    supply_missing_ops()
    allow_mmengine_checkpoints()
