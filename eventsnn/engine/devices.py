"""Where a network runs."""

from typing import Any

from eventsnn.checks import one_of
from eventsnn.errors import SettingError

DEVICES = ("cpu", "cuda")


def on_gpu(device: Any) -> bool:
    return one_of("device", device, DEVICES, SettingError) == "cuda"
