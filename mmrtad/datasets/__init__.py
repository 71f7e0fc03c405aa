"""The mmdet data set and metric over label records, and augmentation."""

# First, so that registration never meets a half-imported module of this package.
import mmdet  # noqa: F401
