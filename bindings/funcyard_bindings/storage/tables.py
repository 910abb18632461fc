"""The `table` input and output."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from funcyard_bindings.contract import Binding, BindingContext, Expand
from funcyard_bindings.options import is_deferred, number, required
from funcyard_bindings.payloads import items, json_value
from funcyard_bindings.storage.client import open_client
from funcyard_core import spool
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value

Entity = dict[str, Any]

_HEADERS = {"Accept": "application/json;odata=minimalmetadata", "DataServiceVersion": "3.0"}
_KEYS = ("PartitionKey", "RowKey")
_TYPE = "@odata.type"
_PAGE_SIZE = 1000
_MAX_RESULT_BYTES = 256 << 20
_BATCH_SIZE = 100
_BATCH_BYTES = 3 << 20  # Storage allows 4 MiB, with the framing
_FILTER_TOKEN = re.compile(r"'|\{\{|\}\}|\{[^{}]+\}|.", re.DOTALL)
_BARE_VALUE = re.compile(r"true|false|-?\d+(\.\d+)?(e[-+]?\d+)?", re.IGNORECASE)
_REFUSALS = {
    409: "an entity with those keys exists; give it an ETag of * to replace it",
    412: "an entity has changed since its ETag was read",
}


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _address(table: str, *keys: str) -> str:
    if any(re.search(r"[/\\#?\x00-\x1f\x7f-\x9f]", key) for key in keys):
        raise ValueError("A table's keys cannot hold /, \\, #, ? or control characters.")
    pairs = (f"{name}={_quoted(key)}" for name, key in zip(_KEYS, keys, strict=True))
    return f"{table}({','.join(pairs)})"


def fill_filter(template: str, expand: Expand) -> str:
    """A caller's value must stay a value, and not become part of the query."""
    if re.fullmatch(r"\{[^{}]+\}", template):
        return expand(template)
    parts, in_quotes = [], False
    for token in _FILTER_TOKEN.findall(template):
        if token == "'":
            in_quotes = not in_quotes
        elif token in ("{{", "}}"):
            token = token[0]
        elif len(token) > 1:
            value = expand(token)
            if not in_quotes and not _BARE_VALUE.fullmatch(value):
                raise ValueError(f"{token} in the filter is not in quotes, so it must be a number.")
            token = value.replace("'", "''")
        parts.append(token)
    return "".join(parts)


def _from_storage(entity: Entity) -> Entity:
    return {
        name: int(value) if entity.get(name + _TYPE) == "Edm.Int64" else value
        for name, value in entity.items()
        if "odata." not in name and name != "Timestamp"
    }


async def _json_array(pages: AsyncIterator[list[Entity]]) -> Value:
    """A large result goes to a file a page at a time, so that the host never holds all of it."""
    text, separator, path = bytearray(b"["), b"", ""

    async def spill() -> None:
        nonlocal path
        files = spool.current_files()
        await files.claim.take(len(text))
        path = path or files.new_path()
        with open(path, "ab") as file:
            await asyncio.to_thread(file.write, text)
        text.clear()

    async for page in pages:
        if page:
            text += separator + msgspec.json.encode(page)[1:-1]
            separator = b","
        if len(text) > spool.LARGE_BYTES:
            await spill()
    text += b"]"
    if path:
        await spill()
    return Value("json", bytes(text), path)


class _TableBinding:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._client = open_client(context, binding.get("connection"), "table")
        self._name = required(binding, "tableName")
        self._keys = {key: str(binding[key.lower()]) for key in _KEYS if binding.get(key.lower())}
        if "{" not in self._name:
            self._table(str)

    def _table(self, expand: Expand) -> str:
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9]{2,62}", name := expand(self._name)):
            return name
        raise AppConfigError(
            f"{name[:80]!r} cannot name a table. Use 3 to 63 letters and digits, a letter first."
        )


class TableInput(_TableBinding):
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        super().__init__(binding, context)
        self._filter = str(binding.get("filter", ""))
        self._take = number(binding, "take", 0, low=0)
        self._deferred = is_deferred(binding)
        if "RowKey" in self._keys:
            required(binding, "partitionKey")

    async def read(self, expand: Expand) -> Value | None:
        if self._deferred:
            return None
        table = self._table(expand)
        keys = [expand(key) for key in self._keys.values()]
        if len(keys) == 2:
            reply = await self._client.request(
                "GET",
                _address(table, *keys),
                headers=_HEADERS,
                allow=[404],
                retry=True,
                limit=_MAX_RESULT_BYTES,
            )
            if reply.status == 404:
                return None
            return json_value(_from_storage(msgspec.json.decode(reply.body)))
        conditions = [f"PartitionKey eq {_quoted(key)}" for key in keys]
        if self._filter:
            conditions.append(f"({fill_filter(self._filter, expand)})")
        return await _json_array(self._pages(table, " and ".join(conditions)))

    async def _pages(self, table: str, condition: str) -> AsyncIterator[list[Entity]]:
        query: dict[str, object] = {"$filter": condition} if condition else {}
        place: dict[str, str] = {}
        count, room = 0, _MAX_RESULT_BYTES
        while True:
            top = min(self._take - count, _PAGE_SIZE) if self._take else _PAGE_SIZE
            reply = await self._client.request(
                "GET",
                f"{table}()",
                {**query, "$top": top, **place},
                headers=_HEADERS,
                allow=[404],
                retry=True,
                limit=room,
                timeout_s=40,
            )
            if reply.status == 404:
                return
            page = [_from_storage(each) for each in msgspec.json.decode(reply.body)["value"]]
            count, room = count + len(page), room - len(reply.body)
            yield page
            following = {f"Next{k}": reply.headers.get(f"x-ms-continuation-Next{k}") for k in _KEYS}
            place = {name: token for name, token in following.items() if token}
            if not place or 0 < self._take <= count:
                return


class TableOutput(_TableBinding):
    async def write(self, value: Value, expand: Expand) -> None:
        """A partition's entities go in transactions, so a failed call can be tried again."""
        table = self._table(expand)
        batches: list[dict[str, bytes]] = []
        open_batches: dict[str, dict[str, bytes]] = {}
        for data in items(Value("string" if value.kind == "bytes" else value.kind, value.data)):
            entity = self._entity(data, expand)
            partition, row = entity["PartitionKey"], entity["RowKey"]
            operation = self._operation(table, entity)
            batch = open_batches.get(partition)
            if (
                batch is None
                or row in batch
                or len(batch) == _BATCH_SIZE
                or sum(map(len, batch.values())) + len(operation) > _BATCH_BYTES
            ):
                batches.append(batch := {})
                open_batches[partition] = batch
            batch[row] = operation
        for batch in batches:
            if (status := await self._commit(list(batch.values()))) == 404:
                await self._create(table)
                status = await self._commit(list(batch.values()))
            if status >= 300:
                reason = _REFUSALS.get(status, f"it answered {status}")
                raise self._client.failure(f"did not write to the table {table!r}: {reason}.")

    def _entity(self, data: bytes, expand: Expand) -> Entity:
        try:
            given = msgspec.json.decode(data, type=Entity)
        except (msgspec.DecodeError, RecursionError):
            raise ValueError("A table output must be a JSON object, or an array of them.") from None
        spellings = {name.lower(): name for name in (*_KEYS, "ETag")}
        entity = {spellings.get(k.lower(), k): v for k, v in given.items() if v is not None}
        for key in _KEYS:
            if key not in entity and key not in self._keys:
                raise ValueError(f"A table entity needs a {key}, of its own or from its binding.")
            entity[key] = str(entity[key]) if key in entity else expand(self._keys[key])
        for name, item in list(entity.items()):
            if isinstance(item, dict | list):
                entity[name] = msgspec.json.encode(item).decode()
            elif type(item) is int and name + _TYPE not in entity:
                entity |= {name: str(item), name + _TYPE: "Edm.Int64"}
            elif type(item) is float:
                entity.setdefault(name + _TYPE, "Edm.Double")
        return entity

    def _operation(self, table: str, entity: Entity) -> bytes:
        """Insert without an ETag; with `*`, insert or replace; with another, replace that."""
        address = _address(table, *(entity[key] for key in _KEYS))
        etag = str(entity.pop("ETag", ""))
        if not etag.isprintable():
            raise ValueError("An entity's ETag cannot hold control characters.")
        method, path = ("PUT", address) if etag else ("POST", table)
        lines = [
            "Content-Type: application/http",
            "Content-Transfer-Encoding: binary",
            "",
            f"{method} {self._client.url(path)} HTTP/1.1",
            "Content-Type: application/json",
            "Prefer: return-no-content",
            *(f"{name}: {value}" for name, value in _HEADERS.items()),
            *([f"If-Match: {etag}"] if etag not in ("", "*") else []),
            "",
            "",
        ]
        return "\r\n".join(lines).encode() + msgspec.json.encode(entity)

    async def _commit(self, operations: list[bytes]) -> int:
        batch, changes = f"batch_{uuid.uuid4()}", f"changeset_{uuid.uuid4()}"
        body = b"\r\n".join(
            [
                f"--{batch}\r\nContent-Type: multipart/mixed; boundary={changes}\r\n".encode(),
                *(f"--{changes}\r\n".encode() + operation for operation in operations),
                f"--{changes}--\r\n--{batch}--\r\n".encode(),
            ]
        )
        headers = _HEADERS | {"Content-Type": f"multipart/mixed; boundary={batch}"}
        reply = await self._client.request(
            "POST", "$batch", headers=headers, body=body, retry=True, timeout_s=40
        )
        if statuses := re.findall(rb"^HTTP/1\.1 (\d{3})", reply.body, re.MULTILINE):
            return max(map(int, statuses))
        raise self._client.not_storage()

    async def _create(self, table: str) -> None:
        await self._client.request(
            "POST",
            "Tables",
            headers=_HEADERS | {"Content-Type": "application/json"},
            body=msgspec.json.encode({"TableName": table}),
            allow=[409],
            retry=True,
        )
