"""What the command may do to its process, and a library may not."""

import _thread
import atexit
import gc
import io
import signal
import sys
import threading
import time
import warnings
from typing import Any

from eventsnn.cli.common import tell
from eventsnn.progress import print_notices


def take_over() -> None:
    print_notices()
    warnings.showwarning = lambda message, *source, **more: tell(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class's name may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Being terminated then unwinds as Ctrl-C does, and leaves no scratch files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.unraisablehook = _repeat_lost_signal
    # The libraries make very many lasting objects as they load. Searching them for cycles, again and again and
    # once more at the end, would take most of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A thread that runs kernels needs the GIL between them, and would wait 5 ms each time that another has it.
    sys.setswitchinterval(0.0003)


def _repeat_lost_signal(lost: Any) -> None:
    """Python drops an exception that arises in a finaliser or a callback, and the job would go on."""
    number = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}.get(lost.exc_type)
    if number is None:
        sys.__unraisablehook__(lost)
    elif threading.current_thread() is threading.main_thread():
        _thread.start_new_thread(_signal_soon, (number,))  # Unlike a Thread, it takes no lock.


def _signal_soon(number: signal.Signals) -> None:
    time.sleep(0.02)
    _thread.interrupt_main(number)
