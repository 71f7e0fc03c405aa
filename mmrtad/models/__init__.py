"""Networks, the assigner, the losses and the model file."""

# First, so that registration never meets a half-imported module of this package.
import mmdet  # noqa: F401
