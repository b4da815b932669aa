"""Plastic synapses: their table, their rule as kernels take it, and those kernels."""
