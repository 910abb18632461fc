"""What becomes of the app settings that Microsoft documents for Functions and App Service.

A setting that is in no rule is imported, and works as it did: it is the app's own, or the host, a
worker or the build reads it. No rule takes a whole prefix that an app might use, so an app's own
WEBSITE_URL is kept. Sign-in's settings are sorted in sign_in/settings.py.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from funcyard_cli.runtime_version import VERSION_SETTINGS
from funcyard_core.config import integer
from funcyard_core.debuggers import take_debugger

SCALE_LIMIT = "WEBSITE_MAX_DYNAMIC_APPLICATION_SCALE_OUT"

_ON = r"true|1"
_OFF = r"false|0"


class Fate(Enum):
    KEPT = auto()  # the app's own code may read it
    LEFT_OUT = auto()
    IN_SPEC = auto()  # a field of the FunctionApp takes its place


@dataclass(frozen=True)
class Rule:
    """`names` and `values` are patterns, in any case. Names have `__` for `:`."""

    names: str
    fate: Fate
    lost: str = ""  # what cannot be honoured, and what to do instead
    values: str = ".*"  # the values with which it is lost; others are harmless


# The first rule whose names match decides.
RULES = (
    Rule(f"{SCALE_LIMIT}|{VERSION_SETTINGS}", Fate.IN_SPEC),
    # The runtime
    Rule(
        "FUNCTIONS_EXTENSION_VERSION",
        Fate.LEFT_OUT,
        "funcyard behaves as version 4 of Azure's host. Move the app to ~4 on Azure first, or "
        "test it well here.",
        r"~?[123](\..*)?",
    ),
    Rule(
        "FUNCTIONS_V2_COMPATIBILITY_MODE",
        Fate.LEFT_OUT,
        "There is no mode for version 2 of the host. Test the app without it.",
        _ON,
    ),
    Rule(
        "FUNCTIONS_INPROC_NET8_ENABLED",
        Fate.LEFT_OUT,
        ".NET does not run in the host's process. Move the app to the isolated worker model.",
        _ON,
    ),
    Rule(
        "AZURE_FUNCTION_PROXY_.*",
        Fate.LEFT_OUT,
        "proxies.json is not served. Put its routes in your Ingress.",
    ),
    Rule(
        "AzureWebJobsFeatureFlags",
        Fate.KEPT,
        "EnableProxies has no effect, and proxies.json is not served. Put its routes in your "
        "Ingress.",
        r".*\bEnableProxies\b.*",
    ),
    Rule(
        "FUNCTIONS_NODE_BLOCK_ON_ENTRY_POINT_ERROR",
        Fate.KEPT,
        "An error in an entry point always stops the app from loading. Mend any that it has.",
        _OFF,
    ),
    Rule(
        "MD(Max|Min)BackgroundUpgradePeriod|MDNewSnapshotCheckPeriod",
        Fate.LEFT_OUT,
        "Managed dependencies are installed when the app is packed. Publish again to upgrade them.",
    ),
    Rule(
        "WEBSITE_JAVA_MAX_HEAP_MB",
        Fate.KEPT,
        "It does not size the heap. Put -Xmx in JAVA_OPTS.",
    ),
    Rule(
        "WEBJOBS_(RESTART_TIME|IDLE_TIMEOUT|HISTORY_SIZE|STOPPED|DISABLE_SCHEDULE|ROOT_PATH|LOG_.*)",
        Fate.LEFT_OUT,
        "WebJobs do not run. Make each a function, or a CronJob.",
    ),
    # Where the code and files are
    Rule(
        "WEBSITE_(RUN_FROM_(PACKAGE|ZIP)|USE_ZIP)",
        Fate.LEFT_OUT,
        "Azure runs the zip at that URL, and funcyard runs what you publish. Publish that zip, or "
        "put its URL in spec.package.url.",
        r"https?://.*",
    ),
    Rule(
        "DOCKER_(CUSTOM_IMAGE_NAME|REGISTRY_SERVER_.*)|WEBSITE_PULL_IMAGE_OVER_VNET",
        Fate.LEFT_OUT,
        "If the app has an image of its own on Azure, what that installs is not here. Build on a "
        "worker image, and pass the result as --worker-image, with any --pull-secret.",
    ),
    Rule(
        "WEBSITES_ENABLE_APP_SERVICE_STORAGE",
        Fate.LEFT_OUT,
        "/home is not shared between instances, and does not outlast one. For files that must, "
        "use spec.volumes and spec.volumeMounts.",
        _ON,
    ),
    Rule(
        "(AZUREFILES|AZUREBLOB|FILESHARE)STORAGE_.*|WEBSITE_BYOS_.*",
        Fate.KEPT,
        "No share is mounted. Mount it with spec.volumes and spec.volumeMounts.",
    ),
    # Certificates and keys
    Rule(
        "WEBSITE_LOAD_(ROOT_)?CERTIFICATES|WEBSITE_(PRIVATE|PUBLIC|INTERMEDIATE|ROOT)_CERTS_PATH",
        Fate.KEPT,
        "No certificate is loaded. Put each in a Secret, and mount that where the code looks, such "
        "as /var/ssl/private, with spec.volumes and spec.volumeMounts.",
    ),
    Rule(
        "AzureWebJobsSecretStorageType",
        Fate.LEFT_OUT,
        "Keys are not read from there or written there, but kept in the app's Secret. Bring them "
        "with `funcyard keys import`, and change whatever reads them from the old place.",
        "keyvault|kubernetes",
    ),
    Rule(
        "AzureWebJobsSecretStorageSas",
        Fate.LEFT_OUT,
        "Keys are not shared through that container. Bring them with `funcyard keys import`.",
    ),
    Rule(
        ".*__managedIdentityResourceId",
        Fate.KEPT,
        "An identity is not found by its resource id. Name it in that connection's __clientId.",
    ),
    Rule(
        "WEBSITE_AUTH_PRM_DEFAULT_WITH_SCOPES",
        Fate.LEFT_OUT,
        "No protected resource metadata is served. Give MCP clients the issuer and the scopes.",
    ),
    # The network
    Rule(
        "WEBSITE_VNET_ROUTE_ALL|WEBSITE_CONTENTOVERVNET",
        Fate.LEFT_OUT,
        "The app joins no virtual network. See that the cluster reaches its private endpoints, and "
        "that firewalls admit the cluster's outbound address.",
        _ON,
    ),
    Rule(
        "WEBSITE_DNS_(ALT_)?SERVER",
        Fate.LEFT_OUT,
        "The app uses the cluster's DNS. Have that forward your private zones.",
    ),
    Rule(
        "WEBSITE_(RELAYS|REWRITE_TABLE)",
        Fate.LEFT_OUT,
        "There are no hybrid connections. Give the cluster a route to those hosts.",
    ),
    Rule(
        "WEBSITE_CORS_(ALLOWED_ORIGINS|SUPPORT_CREDENTIALS)",
        Fate.LEFT_OUT,
        "It allows no origin here. Set spec.cors.",
    ),
    Rule(
        "WEBSITE_ENABLE_BROTLI_ENCODING",
        Fate.LEFT_OUT,
        "Responses are not compressed. Have your Ingress do it.",
        _ON,
    ),
    # Instances
    Rule(
        "WEBSITE_HEALTHCHECK_.*",
        Fate.LEFT_OUT,
        "No health check path is called: an instance is replaced only if its host or workers "
        "fail. Point your own monitoring at that path.",
    ),
    Rule(
        "WEBSITE_(SWAP_)?WARMUP_.*",
        Fate.LEFT_OUT,
        "No path is called before an instance takes traffic. Do that work in a warmup trigger.",
    ),
    Rule(
        "WEBSITE_DISABLE_OVERLAPPED_RECYCLING",
        Fate.LEFT_OUT,
        "In a rollout, a new instance starts before the old one has gone. Guard what must not run "
        "twice with a lock, such as a blob's lease.",
        _ON,
    ),
    Rule(
        "WEBSITE_(CPU_CORES_LIMIT|MEMORY_LIMIT_MB)",
        Fate.LEFT_OUT,
        "An instance's size is its plan's. Set the FunctionPlan's sku or resources.",
    ),
    Rule(
        "TARGET_BASED_SCALING_ENABLED",
        Fate.LEFT_OUT,
        "Scaling always goes by a target for each instance. Limit it with --maximum-instances.",
        _OFF,
    ),
    # Telemetry
    Rule(
        "APPLICATIONINSIGHTS_(CONNECTION|AUTHENTICATION)_STRING|APPINSIGHTS_INSTRUMENTATIONKEY",
        Fate.KEPT,
        "Only an SDK in the app's own code sends to Application Insights; the host does not. Base "
        "alerts on funcyard's logs, metrics and OTLP traces.",
    ),
    Rule(
        "PYTHON_(ENABLE_OPENTELEMETRY|APPLICATIONINSIGHTS_ENABLE_TELEMETRY)",
        Fate.KEPT,
        "The worker exports no telemetry. Set the exporter up in the app's code.",
        _ON,
    ),
    Rule(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        Fate.KEPT,
        "Only the app's own code sends there. The host's traces go to the chart's otlpEndpoint.",
    ),
    Rule(
        "OTEL_(SERVICE_NAME|RESOURCE_ATTRIBUTES)",
        Fate.KEPT,
        "Only the app's own code reads it. The host's spans name the service funcyard-host.",
    ),
    Rule(
        "DIAGNOSTICS_AZURE(BLOBCONTAINER|TABLE)SASURL|WEBSITE_HTTPLOGGING_CONTAINER_URL",
        Fate.LEFT_OUT,
        "Logs are not written to Storage. Collect the pods' output.",
    ),
    # Harmless to drop: they steer Azure's deployment, file share, caches, portal and diagnostics.
    Rule(
        "WEBSITE_(RUN_FROM_(PACKAGE|ZIP).*|USE_PLACEHOLDER.*|CONTENT(SHARE|AZURE.*)|MOUNT_ENABLED"
        "|SKIP_(CONTENTSHARE_VALIDATION|ALL_BINDINGS_IN_APPHOST_CONFIG|FUNCTION_APP_WARMUP)"
        "|ENABLE_(SYNC_UPDATE_SITE|DNS_CACHE|PERF_MODE)|DNS_(ATTEMPTS|TIMEOUT)|HTTPLOGGING_.*"
        "|OVERRIDE_.*|SWAP_.*|SLOT_(MAX_)?NUMBER_OF_.*|ADD_SITENAME_BINDINGS_IN_APPHOST_CONFIG"
        "|SITE_NAME|HOSTNAME|INSTANCE_ID|NPM_DEFAULT_VERSION|PRIVATE_EXTENSIONS|LOAD_USER_PROFILE"
        "|PROACTIVE_.*|CRASHMONITORING_.*|DAAS_.*|(START_)?SCM_.*|WEBDEPLOY_USE_SCM|LOG_BUFFERING"
        "|DISABLE_(SCM_SEPARATION|CROSS_STAMP_SCALE|ZIP_CACHE)|LOCAL_CACHE_.*|DYNAMIC_CACHE"
        "|READONLY_APP|DELAY_CERT_DELETION|FUNCTIONS_ARMCACHE_ENABLED)"
        "|WEBSITES_.*|SCM_.*|DOCKER_(ENABLE_CI|SHM_SIZE)|MSDEPLOY_RENAME_LOCKED_FILES"
        "|ENABLE_ORYX_BUILD|BUILD_FLAGS|XDG_CACHE_HOME|DEPLOYMENT_STORAGE_CONNECTION_STRING"
        "|FUNCTIONS_NOTIFY_PLATFORM_ON_SYNC"
        "|FUNCTION_APP_EDIT_MODE|MACHINEKEY_.*|REMOTEDEBUGGINGVERSION|APP_SVC_RUN_FROM_COPY"
        "|FUNCTIONS_(RUNTIME_SCALE_MONITORING|WORKER_SHARED_MEMORY_DATA_TRANSFER)_ENABLED"
        "|AzureWebJobs(Dashboard|SecretStorage.*|KubernetesSecretName|DotNetReleaseCompilation"
        "|_TypeScriptPath)|SCALE_CONTROLLER_LOGGING_ENABLED|APPSERVICEAPPLOGS_TRACE_LEVEL"
        "|DIAGNOSTICS_(AZUREBLOBRETENTIONINDAYS|TEXTTRACE.*|LASTRESORTFILE|LOGGINGSETTINGSFILE)"
        "|(ApplicationInsightsAgent|DiagnosticServices|InstrumentationEngine|SnapshotDebugger)"
        "_EXTENSION_VERSION|APPINSIGHTS_(PROFILER|SNAPSHOT)FEATURE_VERSION"
        "|XDT_MicrosoftApplicationInsights_.*",
        Fate.LEFT_OUT,
    ),
    Rule(".*", Fate.KEPT),
)


def rule_for(name: str) -> Rule:
    return next(rule for rule in RULES if _matches(rule.names, name.replace(":", "__")))


def unhonoured(settings: Mapping[str, str]) -> list[str]:
    """A line for each thing that these settings did on Azure, and cannot do here."""
    names: dict[str, list[str]] = {}
    for name, value in settings.items():
        value = value.strip()
        if value and (rule := rule_for(name)).lost and _matches(rule.values, value):
            names.setdefault(rule.lost, []).append(name)
    return [f"{', '.join(each)} cannot be honoured. {lost}" for lost, each in names.items()]


def debugger_warnings(settings: Mapping[str, str]) -> list[str]:
    """Such a setting is usually left over from local.settings.json."""
    opens = "It opens a debug port in every instance, and one that waits for a client never starts."
    effects = {"python": "A cluster does not start it.", "node": opens, "java": opens}
    return [
        f"The setting {name} asks for a debugger. {effect} Leave it out with --unset {name}."
        for stack, effect in effects.items()
        for name in take_debugger(stack, settings)[0]
    ]


def scale_limit(settings: dict[str, str]) -> int | None:
    """The most instances that the settings allow: 0 for any number, and None if they do not say."""
    for name, value in reversed(settings.items()):
        if name.upper() == SCALE_LIMIT:
            return integer(value.strip() or 0, f"The setting {name}", 0, 1000)
    return None


def _matches(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL))
