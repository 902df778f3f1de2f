"""Finding and opening devices, and saying why there is none."""
