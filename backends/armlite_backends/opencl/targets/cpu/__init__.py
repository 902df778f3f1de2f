"""All that only a CPU, or PoCL, needs."""
