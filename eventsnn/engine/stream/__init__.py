"""A network that runs as its input arrives."""

from eventsnn.engine.stream.stream import Stream

__all__ = ["Stream"]
