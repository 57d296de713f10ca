"""Progress bars, which follow the level of the `ana_jax` logger."""

import logging
import sys
from typing import Any

from tqdm import tqdm

_LOGGER = logging.getLogger("ana_jax")


def create_progress_bar(*, is_enabled: bool = True, **options: Any) -> tqdm:
    """Returns a `tqdm` on stderr, with the given `options`.

    It is shown if the logger is enabled for INFO, or on a terminal if the logger has no level.
    Outside a terminal it updates every 30 seconds, so that it does not flood a log file.
    """
    is_terminal = sys.stderr.isatty()
    is_visible = _LOGGER.isEnabledFor(logging.INFO) or (is_terminal and not _LOGGER.level)
    interval_seconds = 0.2 if is_terminal else 30
    return tqdm(mininterval=interval_seconds, disable=not (is_enabled and is_visible), **options)
