"""Triggers and bindings. The host consumes through them and the controller measures."""
