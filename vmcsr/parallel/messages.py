"""Messages for the user, said once per job instead of once per rank."""

import logging
import sys

from vmcsr.parallel.launch import launched

_log = logging.getLogger("vmcsr")


def announce(text: str) -> None:
    """Log `text` on rank 0, to the logger "vmcsr", or to stderr if logging has not been set up.

    Setting that logger's level to WARNING silences it.
    """
    launch = launched()
    if (launch is not None and launch.rank != 0) or _log.level > logging.INFO:
        return
    if _log.level == logging.NOTSET:
        _log.setLevel(logging.INFO)
    if _log.hasHandlers():
        _log.info(text)
    else:
        print(f"vmcsr: {text}", file=sys.stderr, flush=True)
