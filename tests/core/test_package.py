import io
import os
import stat
import zipfile

import pytest

from funcyard_core import package
from funcyard_core.package import BadPackage, check_zip, unpack_zip, write_files

LINK, PROGRAM = stat.S_IFLNK | 0o777, stat.S_IFREG | 0o755


def zipped(*entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data, *mode in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0) << 16
            archive.writestr(info, data)
    return buffer


def test_files_modes_links_and_windows_paths_are_kept(tmp_path):
    archive = zipped(
        ("host.json", "{}"),
        ("fn\\", ""),
        ("fn\\function.json", "x"),
        ("lib/tool", "#!", PROGRAM),
        ("bin/tool", "../lib/tool", LINK),
    )
    unpack_zip(archive, tmp_path)
    assert (tmp_path / "fn/function.json").read_text() == "x"
    assert (tmp_path / "bin/tool").is_symlink()
    assert os.access(tmp_path / "bin/tool", os.X_OK)


ESCAPES = {
    "a parent": [("../evil", "")],
    "a Windows parent": [("a\\..\\..\\evil", "")],
    "an absolute path": [("/evil", "")],
    "a drive": [("C:\\evil", "")],
    "an absolute link": [("link", "/etc", LINK)],
    "a link that climbs out": [("a/link", "../../evil", LINK)],
    "a climb after another link": [("a/up", "..", LINK), ("a/out", "up/..", LINK)],
    "a link inside a link": [("a/up", "..", LINK), ("a/up/out", "..", LINK)],
}


@pytest.mark.parametrize("entries", ESCAPES.values(), ids=list(ESCAPES))
def test_nothing_escapes_the_folder(entries, tmp_path):
    with pytest.raises(BadPackage, match="outside the app's folder"):
        unpack_zip(zipped(("first", "x"), *entries), tmp_path / "app")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "limit, message",
    [("MAX_UNPACKED_BYTES", "expands past"), ("MAX_FILES", "too many files")],
)
def test_limits_are_checked_before_unpacking(limit, message, monkeypatch):
    monkeypatch.setattr(package, limit, 2)
    with pytest.raises(BadPackage, match=message):
        check_zip(zipped(("a", "1"), ("b", "2"), ("c", "3")))


def test_a_huge_directory_is_refused_unread():
    names = ((f"{index}" + "n" * 65_000, "") for index in range(400))
    with pytest.raises(BadPackage, match="too many files"):
        check_zip(zipped(*names))


def test_a_damaged_zip_is_named_as_such(tmp_path):
    damaged = zipped(("a", "payload")).getvalue().replace(b"payload", b"PAYLOAD")
    for data in (b"<html>Sign in</html>", damaged):
        with pytest.raises(BadPackage, match="not a usable zip"):
            unpack_zip(io.BytesIO(data), tmp_path)


def test_inline_files_stay_inside_too(tmp_path):
    with pytest.raises(BadPackage, match="outside"):
        write_files({"../evil.py": ""}, tmp_path / "app")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_an_accented_name_needs_no_flag(encoding, tmp_path):
    name = "résumé.txt".encode(encoding)
    unflagged = zipped(("x" * len(name), "cv")).getvalue().replace(b"x" * len(name), name)
    unpack_zip(io.BytesIO(unflagged), tmp_path)
    assert (tmp_path / "résumé.txt").read_text() == "cv"


def test_a_flagged_name_is_kept_as_it_is(tmp_path):
    unpack_zip(zipped(("├⌐.txt", "")), tmp_path)
    assert os.listdir(tmp_path) == ["├⌐.txt"]


@pytest.mark.parametrize("top", ["/", "\\", "./"])
def test_an_entry_for_the_top_folder_is_passed_over(top, tmp_path):
    unpack_zip(zipped((top, ""), ("host.json", "{}")), tmp_path)
    assert os.listdir(tmp_path) == ["host.json"]
