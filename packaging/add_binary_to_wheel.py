"""Copies the library's wheel into one for a platform, with the program as a script that pip puts on the PATH."""

import argparse
import stat
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", type=Path)
parser.add_argument("binary", type=Path)
parser.add_argument("platform")
parser.add_argument("folder", type=Path)
parser.add_argument("--uncompressed", action="store_true")
arguments = parser.parse_args()

release = arguments.library.name.removesuffix("-py3-none-any.whl")
tag = f"py3-none-{arguments.platform}"
with ZipFile(arguments.library) as library, WheelFile(arguments.folder / f"{release}-{tag}.whl", "w") as wheel:
    program = ZipInfo(f"{release}.data/scripts/sendonce")
    program.external_attr = (stat.S_IFREG | 0o755) << 16
    wheel.writestr(program, arguments.binary.read_bytes(), ZIP_STORED if arguments.uncompressed else ZIP_DEFLATED)
    for entry in library.infolist():
        content = library.read(entry)
        if entry.filename == f"{release}.dist-info/WHEEL":
            content = content.replace(b"py3-none-any", tag.encode()).replace(b"Purelib: true", b"Purelib: false")
        # WheelFile writes a new RECORD when it closes.
        if entry.filename != wheel.record_path:
            wheel.writestr(entry, content)
