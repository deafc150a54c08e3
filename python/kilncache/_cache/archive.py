"""Files as one value: a ZIP archive without compression, which the store adds where it pays."""

import io
import zipfile
from collections.abc import Mapping
from typing import NamedTuple


class File(NamedTuple):
    content: bytes
    is_executable: bool = False


def pack(files: Mapping[str, File]) -> bytes:
    """Equal files give equal bytes. A name that ends with a slash is a folder."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o755 if files[name].is_executable else 0o644) << 16
            archive.writestr(member, files[name].content)
    return packed.getvalue()


def unpack(packed: bytes) -> dict[str, File]:
    """Raises unless each name stays below a folder, and the files together are no larger than the archive."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = archive.infolist()
        if any(each.compress_type for each in members) or sum(each.file_size for each in members) > len(packed):
            raise ValueError("the archive unpacks to more than its size")
        for member in members:
            if {"", ".", ".."} & set(member.filename.removesuffix("/").split("/")):
                raise ValueError(f"the archive's {member.filename!a} is not a path below its folder")
        return {each.filename: File(archive.read(each), bool(each.external_attr >> 16 & 0o100)) for each in members}
