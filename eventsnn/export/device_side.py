"""Where the firmware, the Verilog core and the host programs lie."""

from pathlib import Path

_PACKED = Path(__file__).with_name("device")

DEVICE_SOURCES = _PACKED if _PACKED.is_dir() else Path(__file__).parents[2] / "export"
"""The repository's ``export`` folder, of which an installed package has a copy."""
