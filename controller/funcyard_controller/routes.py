"""What FrontEnds are told of an app."""

from funcyard_controller.app_scaler import AppScaler
from funcyard_core.wire.control import MAX_BODY_BYTES, Endpoint, Route

# Anyone may see this, so the cause stays in the app's status.
UNAVAILABLE = "The function app cannot start. Its owner can see why with `funcyard status`."
STOPPED = "The function app is stopped."


def route_of(app: AppScaler, hostnames: list[str]) -> Route:
    state, main = app.state, app.state.revisions.main
    live = state.live
    coming = [m for m in live if main and m.instance.revision == main.id and not m.ready]
    return Route(
        app=state.key,
        hostnames=hostnames,
        endpoints=[
            member.host.endpoint if member.host else Endpoint(name=member.name)
            for member in state.members.values()
            if member.phase != "failed" and not member.instance.ended
        ],
        starting=sum(member.problem is None for member in coming),
        http_concurrency=state.app.spec.scale.http_concurrency,
        max_body_bytes=main.max_body_bytes if main else MAX_BODY_BYTES,
        unavailable=_why_unavailable(app),
    )


def _why_unavailable(app: AppScaler) -> str:
    state, revisions = app.state, app.state.revisions
    if app.stopped:
        return STOPPED
    # As after an edit to a local run's folder, from which the serving revision still runs.
    stuck = {member for member in state.live if member.report and member.report.cannot_load}
    # A new controller has yet to hear from instances that serve.
    if any((member.ready and member not in stuck) or member.unheard for member in state.live):
        return ""
    for release in revisions.in_use if state.plan else ():
        if stuck and release is revisions.serving:
            continue
        # A revision that has served before is given a second try before requests are refused.
        if release.shape and release.setback.failures <= (release is revisions.serving):
            return ""
    return UNAVAILABLE
