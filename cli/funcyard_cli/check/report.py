"""The result of a check, and how it is printed."""

from msgspec import Struct

from funcyard_cli.output import plain, styled, table


class FunctionReport(Struct, rename="camel"):
    name: str
    trigger: str
    route: str
    methods: list[str]
    disabled: bool
    error: str


class AppReport(Struct, rename="camel"):
    path: str
    name: str = ""
    stack: str = ""
    runs: bool = False  # with every function that is not disabled
    errors: list[str] = []
    warnings: list[str] = []
    functions: list[FunctionReport] = []


def render(report: AppReport) -> str:
    title = f"{report.name} ({report.stack}, {report.path})" if report.name else report.path
    verdict = styled("will run", "green") if report.runs else styled("needs changes", "red")
    rows = [
        (
            each.name,
            each.trigger or "-",
            f"{','.join(each.methods)} {each.route}",
            "will not run" if each.error else "disabled" if each.disabled else "ok",
        )
        for each in report.functions
    ]
    errors = report.errors + [f"{f.name}: {f.error}" for f in report.functions if f.error]
    notes = [(styled("error:", "red"), text) for text in errors]
    notes += [(styled("warning:", "yellow"), text) for text in report.warnings]
    lines = [f"{styled(title, 'bold')}: {verdict}", table(rows, indent="  ")]
    lines += (f"  {label} " + plain(text).replace("\n", "\n    ") for label, text in notes)
    return "\n".join(filter(None, lines))
