"""Starting from OpenMMLab's weights, with the input scaling that they were trained under.

A config's `published` has their `checkpoint`, and the changes to `model` that they need.
"""

from copy import deepcopy
from dataclasses import replace

from mmengine import Config

from mmrtad.compat.downloads import is_url
from mmrtad.errors import InputError
from mmrtad.models.stock_weights import has_settings, is_stock, read_checkpoint
from mmrtad.training.options import FitOptions


def coco_checkpoint(cfg: Config) -> str | None:
    """The URL of a config's COCO weights, if any are published."""
    return (cfg.get("published") or {}).get("checkpoint")


def is_readable(source: str) -> bool:
    """Whether it is a file or a URL, and not of a scheme that MMEngine resolves."""
    return is_url(source) or "://" not in source


def follow_checkpoint(cfg: Config, source: str | None) -> None:
    """Give the network stock mmdet's settings, if the weights were trained with them."""
    settings = (cfg.get("published") or {}).get("model")
    if settings and source and is_readable(source):
        content = read_checkpoint(source)
        if is_stock(content) or has_settings(content.get("architecture", {}), settings):
            cfg.merge_from_dict({"model": deepcopy(settings)})


def with_stock_start(options: FitOptions) -> FitOptions:
    """The options with `init` moved to `checkpoint`, if stock mmdet saved it."""
    if options.init is None or not options.init.is_file():
        return options
    if not is_stock(read_checkpoint(str(options.init))):
        return options
    if options.model is None:
        raise InputError(
            f"{options.init} is not an mmrtad model file; name its network in --model."
        )
    return replace(options, init=None, checkpoint=options.init)
