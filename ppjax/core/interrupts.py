"""Signals that always stop a run.

Python raises KeyboardInterrupt wherever the main thread happens to be. In a garbage collector's callback, a
finaliser or an import, that exception is dropped or turned into another. So it is raised until it gets through.
"""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_SECONDS_APART = 0.05


@contextlib.contextmanager
def stopping_on(number: signal.Signals) -> Iterator[None]:
    """Unwind with KeyboardInterrupt for SIGINT, or SystemExit for SIGTERM. A program's own handler is left alone."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(number) != _USUAL[number]:
        yield
        return
    stop, report = _Stop(number), sys.unraisablehook
    try:
        signal.signal(number, stop.handle)
        sys.unraisablehook = lambda lost: None if _is_stopping(lost.exc_value) else report(lost)
        yield
    except Exception:
        if not stop.asked:
            raise
    finally:
        stop.over = True
        with stop.lock:
            signal.signal(number, _USUAL[number])
        sys.unraisablehook = report
    if stop.asked:
        raise stop.exception()


class _Stop:
    def __init__(self, number: signal.Signals) -> None:
        self.number, self.lock = number, threading.Lock()
        self.asked = self.is_echo = self.over = False

    def exception(self) -> BaseException:
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(128 + self.number)

    def handle(self, number: int, frame: Any) -> None:
        is_first, is_echo, self.asked, self.is_echo = not self.asked, self.is_echo, True, False
        if self.over or (is_echo and _is_stopping(sys.exception())):  # the last checkpoint is being written
            return
        if is_first:
            _thread.start_new_thread(self.echo, ())  # unlike `threading`, it takes no lock that may be held here
        raise self.exception()

    def echo(self) -> None:
        while not threading.Event().wait(_SECONDS_APART):
            with self.lock:
                if self.over:
                    return
                self.is_echo = True
                _thread.interrupt_main(self.number)


def _is_stopping(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit) or (error is not None and _is_stopping(error.__context__))
