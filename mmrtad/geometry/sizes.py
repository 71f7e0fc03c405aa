"""The sizes that a network may look at pictures in. No NumPy: `--help` imports this."""

STRIDE = 32
_MAX_SIZE = 4096
SIZES = f"a multiple of {STRIDE} from {2 * STRIDE} to {_MAX_SIZE}"


def is_size(size: object) -> bool:
    return isinstance(size, int) and 2 * STRIDE <= size <= _MAX_SIZE and size % STRIDE == 0
