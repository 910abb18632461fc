"""The `blob` input and output, and the `blobTrigger`.

A new blob reaches its function through these modules, in order:

1. `scanner`, on one instance at a time, reads a page of the container (`scan`, `listing`).
2. `work_queue` gets a message for each version that has no receipt yet (`receipts`).
3. `trigger`, on every instance, takes those messages, and `events` reads the blob and runs the
   function.

While the app sleeps, `monitor` does the listing, and only wakes the app. `first_scan`,
`inherited_queues` and `azure_host` carry work over from an edit, an older release or Azure.
"""
