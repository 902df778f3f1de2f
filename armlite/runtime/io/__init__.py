"""The ways to attach a caller's memory to the inputs and outputs of a run."""
