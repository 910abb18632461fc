"""Seeing what apps do, on a cluster or in a local run: status, ps and the dashboard."""
