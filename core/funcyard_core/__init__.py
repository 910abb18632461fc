"""What several services share: resources, wire messages, values, configuration and keys."""
