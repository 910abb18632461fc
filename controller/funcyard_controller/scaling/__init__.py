"""Scaling as pure functions of demand, instances and time."""
