"""Triggers, inputs and outputs: one extension for each product, behind one contract."""
