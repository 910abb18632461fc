"""Azure Storage: queues, blobs and tables."""

from funcyard_bindings.contract import Declaration

DECLARATION = Declaration(
    product="Storage",
    triggers=("queueTrigger", "blobTrigger"),
    inputs=("blob", "table"),
    outputs=("queue", "blob", "table"),
    host_keys={
        "queues": {
            "batchSize": True,
            "newBatchThreshold": True,
            "maxPollingInterval": True,
            "visibilityTimeout": True,
            "maxDequeueCount": True,
            "messageEncoding": True,
        },
        "blobs": {"maxDegreeOfParallelism": True, "poisonBlobThreshold": True},
    },
)
