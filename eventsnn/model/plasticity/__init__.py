"""Synapse models: `Plasticity`, from its text to the graphs that the engine runs."""
