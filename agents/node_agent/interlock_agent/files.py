"""Where an agent keeps its files, and how it writes them."""

import hashlib
import os
import tempfile
from pathlib import Path
from urllib.parse import quote

_LONGEST_FOLDER_NAME = 200


def host_folder(state_dir: Path, host: str) -> Path:
    """A host's name is users' text, so it may be `..`, or too long for a file once quoted."""
    name = quote(host, safe="", errors="surrogateescape")
    if name.startswith("."):
        name = "%2E" + name[1:]
    if not 0 < len(name) <= _LONGEST_FOLDER_NAME:
        name = f"{name[:100]}+{hashlib.sha256(name.encode()).hexdigest()}"
    return state_dir / "hosts" / name


def host_folders(state_dir: Path) -> list[Path]:
    """Raises OSError if they cannot be listed."""
    try:
        return sorted(path for path in (state_dir / "hosts").iterdir() if path.is_dir())
    except FileNotFoundError:
        return []


def write_atomically(path: Path, content: bytes) -> None:
    """Whole or not at all, for its owner's eyes only, and on disk when this returns."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
