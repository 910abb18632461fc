"""Options that several commands share, spelled as kubectl spells them."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        envvar="FUNCYARD_KUBE_NAMESPACE",
        show_envvar=False,
        metavar="NAME",
        help="The namespace. By default, the context's.",
    ),
]
KubeContext = Annotated[
    str | None,
    typer.Option(
        "--context",
        envvar="FUNCYARD_KUBE_CONTEXT",
        show_envvar=False,
        metavar="NAME",
        help="The kubeconfig context. By default, the current one.",
    ),
]
Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        envvar="FUNCYARD_KUBE_CONFIG",
        show_envvar=False,
        metavar="FILE",
        help="The kubeconfig. By default, $KUBECONFIG or ~/.kube/config.",
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
