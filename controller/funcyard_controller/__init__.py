"""The scale controller: the same code under the pod driver and the process driver."""
