"""The host: detects events, resolves bindings, checks keys and asks workers to run functions."""
