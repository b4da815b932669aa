"""Training on an NVIDIA GPU. Only ``device="cuda"`` imports it."""
