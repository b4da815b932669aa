"""Recordings of event cameras and silicon cochleas."""

from eventsnn.data.events.recording import EventRecording

__all__ = ["EventRecording"]
