"""Making a network fast on a device, without changing its numbers."""
