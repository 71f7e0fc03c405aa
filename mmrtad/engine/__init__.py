"""What plugs into MMEngine's Runner: the loop, schedule, precision and hooks."""

# First, so that registration never meets a half-imported module of this package.
import mmdet  # noqa: F401
