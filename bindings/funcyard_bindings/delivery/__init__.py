"""Leases, attempts, poison and draining, for every source that keeps its events."""
