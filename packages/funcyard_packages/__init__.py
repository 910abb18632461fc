"""The package store: keeps published zips by content and serves each to its own pods."""
