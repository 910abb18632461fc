"""Writes the two Secrets that each app has: its keys and its revisions."""

import base64
from collections.abc import Callable, Mapping, Sequence

from funcyard_core import keys, revisions
from funcyard_core.controller.driver import App, Problem, Revision
from funcyard_core.resources import APP_LABEL
from funcyard_operator.api import SECRETS, Api, ApiError, Json, owned_by
from funcyard_operator.apps import Entries, check_revisions_secret, stored_keys
from funcyard_operator.mirror import Mirror

ATTEMPTS = 5


class AppSecrets:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self._api = api
        self._mirror = mirror

    async def change_keys(
        self, app: App, changes: Mapping[str, str | None], *, overwrite: bool
    ) -> dict[str, str]:
        """A Secret that the user made, to import keys, is added to and stays the user's."""

        def edit(secret: Entries | None) -> dict[str, bytes]:
            data = dict(secret.data) if secret and not secret.outlived(app) else {}
            present = stored_keys(app, secret)
            for name, value in changes.items():
                if value is None:
                    data.pop(name, None)
                elif overwrite or name not in present:
                    data[name] = value.encode()
            return data

        return stored_keys(app, await self._update(app, keys.secret_name(app.name), "Opaque", edit))

    async def save_revisions(self, app: App, stored: Sequence[Revision]) -> None:
        def edit(secret: Entries | None) -> dict[str, bytes]:
            check_revisions_secret(app, secret)
            return {revisions.SECRET_KEY: revisions.encode(stored)}

        await self._update(app, revisions.secret_name(app.name), revisions.SECRET_TYPE, edit)

    async def _update(
        self, app: App, name: str, type_: str, edit: Callable[[Entries | None], dict[str, bytes]]
    ) -> Entries:
        for _ in range(ATTEMPTS):
            body = await self._api.get(SECRETS, app.namespace, name)
            secret = Entries.of(SECRETS, body) if body else None
            data = edit(secret)
            if body is None or secret is None or secret.data != data or secret.outlived(app):
                new = _edited(body or {"metadata": {"name": name}, "type": type_}, data)
                if secret is None or secret.outlived(app) or secret.type == revisions.SECRET_TYPE:
                    _own(new, app)
                method, target = ("PUT", name) if body else ("POST", "")
                try:
                    body = await self._api.request(method, SECRETS, app.namespace, target, body=new)
                except ApiError as error:
                    if error.status == 409:
                        continue
                    if error.status in (403, 413, 422):
                        message = f"The Secret {name} cannot be written: {error}"
                        raise Problem("SecretRefused", message) from None
                    raise
            self._mirror.observe(body)
            return Entries.of(SECRETS, body)
        raise ApiError(409, f"The Secret {name} keeps being changed by someone else.")


def _edited(body: Json, data: dict[str, bytes]) -> Json:
    return body | {"data": {name: base64.b64encode(value).decode() for name, value in data.items()}}


def _own(body: Json, app: App) -> None:
    metadata = body["metadata"]
    metadata["labels"] = metadata.get("labels", {}) | {APP_LABEL: app.name}
    metadata["ownerReferences"] = owned_by("FunctionApp", app.name, app.uid)
