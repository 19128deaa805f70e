"""The `ppjax` command. It imports nothing slow until Ctrl-C is sure to be heard."""

import gc
import signal
import sys

from ppjax.core.interrupts import stopping_on


def main() -> None:
    gc.set_threshold(100_000)  # importing and tracing make many objects that last, and few cycles
    try:
        with stopping_on(signal.SIGINT):
            from ppjax.cli import commands

            commands.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
