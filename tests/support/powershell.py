"""Repositories of PowerShell modules on loopback, and a pwsh that knows of no others."""

import http.server
import io
import os
import re
import shutil
import sys
import threading
import zipfile
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.support.local import user_environment, write_files

_PAGE = 100
_FEED = """<feed xmlns="http://www.w3.org/2005/Atom"
    xmlns:d="http://schemas.microsoft.com/ado/2007/08/dataservices"
    xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata">
<m:count>{count}</m:count>{entries}</feed>"""
_COMPARISONS = {
    "eq": str.__eq__,
    "ge": str.__ge__,
    "gt": str.__gt__,
    "le": str.__le__,
    "lt": str.__lt__,
}


def require_pwsh():
    """In CI a missing pwsh fails the tests, unless `.ci/powershell` found that none can be had."""
    if reason := os.environ.get("POWERSHELL_TESTS_NOT_RUN"):
        pytest.skip(f"The PowerShell tests were NOT run: {reason}")
    if sys.platform != "linux":
        pytest.skip("only on Linux can pwsh be kept from the developer's own repositories")
    if not shutil.which("pwsh") and not os.environ.get("CI"):
        pytest.skip("needs pwsh: see .ci/powershell")
    assert shutil.which("pwsh"), "There is no `pwsh` on the PATH. See .ci/powershell."


def environment(home, **feeds):
    """Variables under which only these feeds are registered, in this order."""
    entries = "".join(
        f'<Repository Name="{name}" Url="{feed.url}" APIVersion="V2" Priority="{rank}" '
        'Trusted="false" CredentialProvider="None"/>'
        for rank, (name, feed) in enumerate(feeds.items())
    )
    store = {"PSResourceGet/PSResourceRepository.xml": f"<configuration>{entries}</configuration>"}
    return user_environment(home) | {
        "XDG_DATA_HOME": str(write_files(home / "data", store)),
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_REPOSITORIES": "",
    }


class ModuleFeed:
    """A NuGet v2 feed. It pages its answers, ignores ids' case and compares versions as text."""

    def __init__(self):
        self.status = None  # of every answer, if it is set
        self.queries = 0
        self.downloads = []
        self._packages = {}  # an entry and a .nupkg, by id in lower case and version
        feed = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = (feed.status, b"") if feed.status else feed._answer(self.path)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v2"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, version, needs=None, files=None, nuspec=""):
        """`needs` gives ranges by name. Unless `files` is given, it has a command Get-NAME."""
        properties = {
            "Id": name,
            "Version": version,
            "NormalizedVersion": version,
            "IsPrerelease": str("-" in version).lower(),
            "Tags": "PSModule",
            "Dependencies": "|".join(f"{each}:{span}:" for each, span in (needs or {}).items()),
        }
        fields = "".join(f"<d:{key}>{value}</d:{key}>" for key, value in properties.items())
        entry = f"<entry><title>{name}</title><m:properties>{fields}</m:properties></entry>"
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr(f"{name}.nuspec", f"<package><metadata>{nuspec}</metadata></package>")
            for own in ("[Content_Types].xml", "_rels/.rels", "package/services/metadata/a.psmdcp"):
                archive.writestr(own, "<x/>")
            for path, text in (files or module_files(name, version, needs or ())).items():
                archive.writestr(quote(path, safe="/%"), text)
        self._packages[name.lower(), version] = (entry, content.getvalue())

    def _answer(self, target):
        url = urlsplit(target)
        if download := re.fullmatch(r"/api/v2/package/(.*)/(.*)", url.path):
            self.downloads.append(f"{download[1]} {download[2]}")
            return 200, self._packages[download[1].lower(), download[2]][1]
        self.queries += 1
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        name, conditions = query["id"].strip("'").lower(), query.get("$filter", "")
        versions = sorted((v for each, v in self._packages if each == name), reverse=True)
        for operator, bound in re.findall(r"NormalizedVersion (\w+) '(.*?)'", conditions):
            versions = [each for each in versions if _COMPARISONS[operator](each, bound)]
        if "IsPrerelease eq false" in conditions:
            versions = [each for each in versions if "-" not in each]
        page = versions[int(query.get("$skip", 0)) :][:_PAGE]
        entries = "".join(self._packages[name, each][0] for each in page)
        return 200, _FEED.format(count=len(versions), entries=entries).encode()


def module_files(name, version, needs=()):
    command = f"Get-{name.replace('.', '')}"
    required = ", ".join(f"'{each}'" for each in needs)
    return {
        f"{name}.psd1": f"""@{{
            RootModule = '{name}.psm1'
            ModuleVersion = '{version.partition("-")[0]}'
            RequiredModules = @({required})
            FunctionsToExport = @('{command}')
        }}""",
        f"{name}.psm1": f"function {command} {{ '{name} {version}' }}",
    }
