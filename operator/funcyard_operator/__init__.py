"""The operator: runs the controller on Kubernetes, with pods as its instances."""
