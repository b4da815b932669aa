"""Whether a network fits a target: its sizes, its timing and the features that it uses."""
