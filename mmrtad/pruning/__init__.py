"""Group Fisher pruning: groups, importance, surgery, and the hook that drives them."""

# First, so that registration never meets a half-imported module of this package.
import mmdet  # noqa: F401
