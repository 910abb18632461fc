"""Talking to the Kubernetes API server, and through it to funcyard's own Services."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from funcyard_cli.cluster.kubeconfig import Context, load_context, log_in
from funcyard_cli.errors import CommandError

# A ClusterRole that lets everyone read itself. Unlike a ConfigMap found by name, no tenant can
# make one, and reading it takes no right beyond what the chart grants.
_INSTALLATION = "/apis/rbac.authorization.k8s.io/v1/clusterroles/funcyard-installation"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=15)
STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=15)
_ATTEMPTS = 5

Object = dict[str, Any]


class ApiError(CommandError):
    """The API server, or a Service behind it, refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(CommandError):
    """No answer came, or only part of one."""


@dataclass(frozen=True)
class Installation:
    namespace: str
    has_package_store: bool
    default_versions: dict[str, str]  # by stack
    versions: dict[str, list[str]]


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise CommandError(
            f"{name!r} is not a Kubernetes name. Use lower-case letters, digits and hyphens."
        )
    return name


class Cluster:
    def __init__(self, context: Context, session: aiohttp.ClientSession) -> None:
        self.context = context
        self.namespace = checked_name(context.namespace)
        self._session = session
        self._credential = log_in(context)
        self._installation: Installation | None = None

    def path(self, plural: str, name: str | None = None, *, all_namespaces: bool = False) -> str:
        """Of funcyard's own or core resources, in the chosen namespace."""
        root = "/apis/funcyard.io/v1alpha1" if plural.startswith("function") else "/api/v1"
        scope = "" if all_namespaces else f"/namespaces/{self.namespace}"
        return f"{root}{scope}/{plural}" + ("" if name is None else f"/{checked_name(name)}")

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        data: Any = None,
        timeout: aiohttp.ClientTimeout = STREAM_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One request, whatever its status. `path` is already percent-encoded."""
        with self._reaching():
            async with self._session.request(
                method,
                self._url(path, params),
                data=data,
                allow_redirects=False,
                timeout=timeout,
                **self._connection(headers),
            ) as response:
                yield response

    @asynccontextmanager
    async def websocket(
        self, path: str, protocol: str, **params: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        url = self._url(path, params)
        with self._reaching():
            try:
                async with self._session.ws_connect(
                    url, protocols=[protocol], max_msg_size=0, **self._connection(None)
                ) as socket:
                    yield socket
            except aiohttp.WSServerHandshakeError as error:
                refusal = f"The cluster answered {error.status} to {path}."
                raise ApiError(error.status, refusal) from None

    def _url(self, path: str, params: Mapping[str, str] | None) -> URL:
        url = URL(self.context.server + path, encoded=True)
        return url.extend_query(params) if params else url

    def _connection(self, headers: Mapping[str, str] | None) -> dict[str, Any]:
        if time.time() > self._credential.expires_s - 10:
            self._credential = log_in(self.context)
        return {
            "headers": [*(headers or {}).items(), *self._credential.headers],
            "ssl": self._credential.tls,
            "server_hostname": self.context.cluster.get("tls-server-name"),
            "proxy": self.context.cluster.get("proxy-url"),
        }

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, TimeoutError) as error:
            # A response error's own text has the whole URL, whose query may hold a key.
            cause = getattr(error, "message", None) or str(error) or "it did not answer in time"
            raise Unreachable(
                f"The cluster at {self.context.server} (context {self.context.name!r}) cannot be "
                f"reached: {cause}. Check the network and `kubectl cluster-info`."
            ) from None

    async def check(self, response: aiohttp.ClientResponse) -> None:
        """Raises ApiError, with the server's own words, unless the request succeeded."""
        if response.status < 300:
            return
        message = (await response.content.read(1 << 16)).decode(errors="replace").strip()
        if response.content_type == "application/json":
            try:
                message = str(json.loads(message)["message"])
            except (ValueError, KeyError, TypeError):
                message = ""
        if response.status == 401:
            message = (
                f"The cluster refused the credential of the context {self.context.name!r}. "
                "Log in again."
            )
        raise ApiError(response.status, message or f"The cluster answered {response.status}.")

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Object:
        """JSON in and out. PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, **(headers or {})}
        data = None if body is None else json.dumps(body).encode()
        attempts = _ATTEMPTS
        while True:
            async with self.open(
                method, path, params=params, headers=headers, data=data, timeout=_CALL_TIMEOUT
            ) as response:
                # A busy API server sheds requests before it acts on them.
                if response.status != 429 or not (attempts := attempts - 1):
                    await self.check(response)
                    return dict(await response.json())
            await asyncio.sleep(1)

    async def get(self, path: str, **params: str) -> Object:
        return await self.call("GET", path, params=params)

    async def find(self, path: str) -> Object | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def app(self, name: str) -> Object:
        if app := await self.find(self.path("functionapps", name)):
            return app
        await self.installation()
        raise CommandError(
            f"There is no FunctionApp {name!r} in the namespace {self.namespace!r}. "
            "`funcyard status` lists the apps, and -n picks another namespace."
        )

    async def installation(self) -> Installation:
        if self._installation is None:
            try:
                role = await self.get(_INSTALLATION)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                raise CommandError(
                    f"funcyard is not installed on the cluster of the context "
                    f"{self.context.name!r}. Pick another with --context, or run `helm install "
                    "funcyard charts/funcyard -n funcyard --create-namespace`."
                ) from None
            facts = json.loads(role["metadata"]["annotations"]["funcyard.io/installation"])
            self._installation = Installation(
                facts["namespace"], facts["packages"], facts["defaultVersions"], facts["versions"]
            )
        return self._installation

    async def service_path(self, service: str, port: str) -> str:
        """The prefix under which the API server passes requests to one of funcyard's Services.

        The user needs `services/proxy` on "service:port". The API server takes the user's
        credential off the request, so the Service never sees it.
        """
        namespace = (await self.installation()).namespace
        return f"/api/v1/namespaces/{namespace}/services/{service}:{port}/proxy"


@asynccontextmanager
async def connect(
    namespace: str | None = None, context: str | None = None, kubeconfig: str | None = None
) -> AsyncIterator[Cluster]:
    chosen = load_context(kubeconfig, context, namespace)
    # With no limit, since `logs` holds a connection for each container.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "funcyard"},
        trust_env=True,
    ) as session:
        yield Cluster(chosen, session)
