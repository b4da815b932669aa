"""The event-driven simulator."""
