"""A worker's end of FunctionRpc. It may run where funcyard is not installed."""

import argparse
import queue

import grpc

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--functions-uri")
parser.add_argument("--functions-worker-id")
options, _ = parser.parse_known_args()


class Link:
    def __init__(self, rpc, worker_id=options.functions_worker_id):
        self.rpc = rpc
        self.outbox = queue.SimpleQueue()
        self.channel = grpc.insecure_channel(
            options.functions_uri.removeprefix("http://").rstrip("/"),
            [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)],
        )
        self.send(start_stream={"worker_id": worker_id})

    def send(self, **content):
        self.outbox.put(self.rpc.StreamingMessage(**content).SerializeToString())

    def __iter__(self):
        path = "/AzureFunctionsRpcMessages.FunctionRpc/EventStream"
        for data in self.channel.stream_stream(path)(iter(self.outbox.get, None)):
            message = self.rpc.StreamingMessage.FromString(data)
            yield message.WhichOneof("content"), message
