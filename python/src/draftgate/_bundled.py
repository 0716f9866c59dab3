"""The C library and the program that a wheel brings, if it could be built with them."""

from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parent
LIBRARY = _PACKAGE / "libdraftgate.so"


def program() -> str | None:
    """Return the `pipeline` that was installed with this package, whether or not its folder is on the PATH."""
    try:
        files = metadata.files("draftgate") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (Path(file.locate()) for file in files if file.name == "pipeline")
    return next((str(path) for path in paths if path.is_file()), None)


def why_missing() -> str:
    """Return a sentence on why the installation lacks a part, with a space before it, or nothing."""
    note = _PACKAGE / "not_built.txt"
    return f" It was not built when draftgate was installed: {note.read_text('utf-8')}." if note.is_file() else ""
