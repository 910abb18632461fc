"""What a built Java app needs of the Java that runs it."""

import contextlib
import re
import zipfile
import zlib
from pathlib import Path

_CLASS_VERSION_OF_JAVA_0 = 44


def version_needed(jar: Path) -> int:
    """The earliest Java that can load the jar's classes, or 0 if it cannot be read."""
    unreadable = (OSError, zipfile.BadZipFile, zlib.error)
    with contextlib.suppress(*unreadable), zipfile.ZipFile(jar) as archive:
        # Classes for later versions, and module-info, are passed over by a Java too old for them.
        for name in archive.namelist():
            if name.endswith(".class") and not re.search("^META-INF/|module-info", name):
                with archive.open(name) as reader:
                    return max(0, int.from_bytes(reader.read(8)[6:]) - _CLASS_VERSION_OF_JAVA_0)
    return 0
