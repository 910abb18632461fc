"""The Kubernetes client that the operator, the package store and the CLI share.

It is plain JSON on aiohttp. docs/architecture.md says why it is not a library's client.
"""
