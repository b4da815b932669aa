"""Holding the engine to Brian2. Brian2 itself is imported only when a float network needs it."""

from eventsnn.validation.check import validate
from eventsnn.validation.verdict import Validation

__all__ = ["Validation", "validate"]
