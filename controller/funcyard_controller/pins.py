"""Keeping a revision to one version of a package whose contents may change.

That is a zip with no sha256, or an image by its tag. What the revision's first instance gets is
pinned in the stored revision, and no instance runs anything else under it. If the pinned version
is no longer to be had, the revision is stale, and the same spec makes a new one.
"""

from collections.abc import Iterable

from funcyard_controller.driver import Problem
from funcyard_controller.instance import TrackedInstance
from funcyard_controller.revisions import Release
from funcyard_core.reasons import Reason


def check_package(instance: TrackedInstance, release: Release) -> None:
    """Pin what the instance has got, or give the instance up if that is another version."""
    if not release.may_change or instance.leaving:
        return
    pin, problem = release.revision.pin, instance.problem
    if (
        _is_image_digest(pin)
        and problem is not None
        and problem.reason == Reason.IMAGE_PULL_BACK_OFF
    ):
        release.stale = True  # a registry may delete an image that has lost its tag
    if release.revision.spec.package.image:
        found = instance.record.image_id if instance.observed else None
    else:
        found = instance.report.package_digest if instance.report else None
    if not found or found == instance.package_seen:
        return
    # Only a new instance's first download shows what is at the package's address now.
    is_fresh = not instance.life.inherited and instance.package_seen is None
    # An instance that names its image by digest has not pulled it until its host reports.
    if not (_is_image_digest(pin) and found == pin and instance.report is None):
        instance.note_package(found)
        if not pin:
            release.revision = release.revision.model_copy(update={"pin": found})
        elif found == pin:
            release.stale &= not is_fresh
        elif _is_image_digest(pin):
            instance.leave()  # it was made before the pin; its successor pulls the right image
        else:
            release.stale |= is_fresh
            instance.fail(package_changed(release), drain=instance.ready or instance.unheard)


def must_wait_for_pin(
    instance: TrackedInstance, release: Release, others: Iterable[TrackedInstance]
) -> bool:
    """Whether the instance, if given the app now, could run another version than the pinned one."""
    if not release.may_change:
        return False
    if release.revision.spec.package.image:
        return not instance.observed or instance.record.image_id not in ("", release.revision.pin)
    return not release.revision.pin and any(
        other.record.revision == release.id
        and other.phase == "loading"
        and not (other.host and other.host.awaits_app)
        for other in others
    )


def package_changed(release: Release) -> Problem:
    package = release.revision.spec.package
    if package.image:
        what, remedy = "The image at package.image", "give each build its own tag"
    elif package.url:
        what, remedy = "The zip at package.url", "give each zip its own URL, or set package.sha256"
    else:
        what, remedy = "The zip at package.path", "give each zip its own name"
    return Problem(
        Reason.PACKAGE_CHANGED,
        f"{what} is no longer the one that revision {release.id} loaded, so that revision can "
        "start no more instances. What is there now rolls out as a new revision, if it loads. To "
        f"go back, put the old one back; to choose when code changes, {remedy}.",
    )


def _is_image_digest(pin: str) -> bool:
    return "@" in pin
