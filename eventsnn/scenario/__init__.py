"""Scenarios: a whole job, from data to verified files, described in TOML."""

from eventsnn.scenario.folder import Result
from eventsnn.scenario.loading import built_in, load_scenario
from eventsnn.scenario.pipeline import run
from eventsnn.scenario.schema import Scenario

__all__ = ["Result", "Scenario", "built_in", "load_scenario", "run"]
