"""Progress bars, which show when the `mmrtad` logger's messages do."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int, initial: int = 0, **style: Any) -> tqdm:
    """A bar on standard error. In a log file it adds a line only twice a minute."""
    interval = 0.3 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        mininterval=interval,
        maxinterval=interval,
        smoothing=0,  # the mean since the start, which includes pauses such as validation
        disable=not logging.getLogger(__name__).isEnabledFor(logging.INFO),
        **style,
    )
