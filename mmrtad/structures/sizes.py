"""The input sizes that a network may have. No NumPy: `--help` imports this."""

from mmrtad.utils.options import Kind, whole_number

STRIDE = 32
DEFAULT_SIZE = 640
_MAX_SIZE = 4096


def is_size(size: object) -> bool:
    """Whether a network can look at images with this longer side."""
    return isinstance(size, int) and 2 * STRIDE <= size <= _MAX_SIZE and size % STRIDE == 0


SIZE = Kind(whole_number, f"a multiple of {STRIDE} from {2 * STRIDE} to {_MAX_SIZE}", "PX", is_size)
TILE = Kind(whole_number, f"a whole number from {2 * STRIDE}", "PX", lambda px: px >= 2 * STRIDE)
