"""The package store: takes zips from `funcyard publish` and hands them to the app's own hosts."""
