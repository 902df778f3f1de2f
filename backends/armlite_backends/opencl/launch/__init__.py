"""From kernel source to the queue: plans, programs, binaries and workloads."""
