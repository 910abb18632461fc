"""Holds the Node worker, so that an installed funcyard can find it."""
