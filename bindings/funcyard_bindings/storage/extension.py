"""Which class serves each of Storage's binding types."""

from funcyard_bindings.contract import Binding, Extension, Input, Monitor, Output, Trigger
from funcyard_bindings.options import type_of
from funcyard_bindings.storage.blobs.bindings import BlobInput, BlobOutput
from funcyard_bindings.storage.blobs.monitor import BlobMonitor
from funcyard_bindings.storage.blobs.trigger import BlobTrigger
from funcyard_bindings.storage.queues import QueueMonitor, QueueOutput, QueueTrigger
from funcyard_bindings.storage.tables.bindings import TableInput, TableOutput


class StorageExtension(Extension):
    def trigger(self, function: str, binding: Binding) -> Trigger:
        if type_of(binding) == "queuetrigger":
            return QueueTrigger(binding, self.context)
        return BlobTrigger(function, binding, self.context)

    def monitor(self, function: str, binding: Binding) -> Monitor:
        if type_of(binding) == "queuetrigger":
            return QueueMonitor(binding, self.context)
        return BlobMonitor(function, binding, self.context)

    def input(self, binding: Binding) -> Input:
        if type_of(binding) == "blob":
            return BlobInput(binding, self.context)
        return TableInput(binding, self.context)

    def output(self, binding: Binding) -> Output:
        if type_of(binding) == "queue":
            return QueueOutput(binding, self.context)
        if type_of(binding) == "blob":
            return BlobOutput(binding, self.context)
        return TableOutput(binding, self.context)


EXTENSION = StorageExtension
