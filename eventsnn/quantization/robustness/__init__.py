"""How a network fares on a device that differs from the simulation."""
