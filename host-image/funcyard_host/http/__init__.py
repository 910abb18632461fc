"""HTTP on the host: from a request on the link to a function, and back."""
