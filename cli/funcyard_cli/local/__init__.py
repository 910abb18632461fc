"""Running apps with no cluster: each instance is a group of processes on this machine."""
