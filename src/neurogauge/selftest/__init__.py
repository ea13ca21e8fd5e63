"""Check every path on a device against the CPU."""
