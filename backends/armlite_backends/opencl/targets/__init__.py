"""Targets: all that differs between devices. Any target runs, correctly, on any device."""
