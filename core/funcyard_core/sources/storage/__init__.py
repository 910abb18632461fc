"""Storage queues, blobs and tables, over their REST API."""
