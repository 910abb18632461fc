"""Holds launcher.sh, so that an installed funcyard can find it."""
