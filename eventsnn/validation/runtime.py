"""Brian2, used without a trace on the process that hosts it."""

import importlib
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.checks import one_of
from eventsnn.errors import SettingError, UnsupportedError

TARGETS = ("numpy", "cython")
_PREFERENCES = {
    # Brian2's own flags include -ffast-math, which may reorder sums.
    "codegen.cpp.extra_compile_args_gcc": ["-w", "-O2", "-std=c++11"],
    "codegen.string_expression_target": "numpy",
    "core.default_float_dtype": np.float64,
    "core.default_integer_dtype": np.int32,
    # Otherwise Ctrl-C would end the run early, and pass for its normal end.
    "core.stop_on_keyboard_interrupt": False,
    "legacy.refractory_timing": False,
}
# They warn that the order of synapses matters, where the translation has fixed it.
_GENERATOR_LOGS = ("brian2.codegen.generators.base", "brian2.codegen.generators.numpy_generator")
_lock = threading.RLock()  # Brian2's preferences and device are global


def _import_brian2() -> Any:
    """Import Brian2 and undo its capture of uncaught exceptions, Ctrl-C and warnings."""
    if "brian2" in sys.modules:
        return importlib.import_module("brian2")
    if threading.current_thread() is not threading.main_thread():
        raise UnsupportedError(
            "Brian2 can be imported only on the main thread. Run 'import brian2' before starting this thread."
        )
    excepthook, interrupt, show = sys.excepthook, signal.getsignal(signal.SIGINT), warnings.showwarning
    module = importlib.import_module("brian2")
    sys.excepthook = excepthook
    if interrupt is not None:
        signal.signal(signal.SIGINT, interrupt)
    if warnings.showwarning is not show:
        logging.captureWarnings(False)
    _drop_debug_log(module.BrianLogger)
    return module


def _drop_debug_log(log: Any) -> None:
    """These files serve Brian2's report of uncaught exceptions. They would outlast a kill, and fill a disk."""
    if log.file_handler is not None:
        logging.getLogger("brian2").removeHandler(log.file_handler)
        with suppress(OSError):
            log.file_handler.close()
    for path in filter(None, (log.tmp_log, log.tmp_script)):
        Path(path).unlink(missing_ok=True)
    log.file_handler = log.tmp_log = log.tmp_script = None


b2 = _import_brian2()


@contextmanager
def runtime_target(target: str = "numpy") -> Iterator[None]:
    """Run Brian2 on `target` in float64, whatever the user has chosen for their own models."""
    devices: Any = importlib.import_module("brian2.devices.device")
    preferences = _PREFERENCES | {"codegen.target": target}
    with _lock:
        before, device = {name: b2.prefs[name] for name in preferences}, devices.active_device
        # set_device would activate each device anew, which resets its default clock and build options.
        devices.active_device = devices.runtime_device
        b2.prefs.update(preferences)
        levels = {log: log.level for log in map(logging.getLogger, _GENERATOR_LOGS)}
        for log in levels:
            log.setLevel(logging.ERROR)
        try:
            yield
        finally:
            b2.prefs.update(before)
            for log, level in levels.items():
                log.setLevel(level)
            devices.active_device = device


def checked_target(target: str) -> str:
    if one_of("Brian2's target", target, TARGETS, SettingError) == "cython":
        with runtime_target():
            if not b2.CythonCodeObject.is_available():
                raise UnsupportedError(
                    "Brian2's target 'cython' needs a C++ compiler, and none works here. Use target='numpy'."
                )
    return target


def state(group: Any, name: str) -> Any:
    """Return a variable's own array, without units."""
    return group.variables[name].get_value()
