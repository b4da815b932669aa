"""Sweeps: many runs of one scenario, on this machine's cores or on a Dask cluster."""

from eventsnn.scenario.sweep.running import sweep
from eventsnn.scenario.sweep.space import Range
from eventsnn.scenario.sweep.table import Sweep

__all__ = ["Range", "Sweep", "sweep"]
