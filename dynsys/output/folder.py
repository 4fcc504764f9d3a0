"""A folder of results: where it goes, what may be written there, and its report."""

import itertools
import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import xarray as xr

from dynsys.model.errors import InputError
from dynsys.model.presentation import Presentation
from dynsys.output import report
from dynsys.output.files import writing_to
from dynsys.output.storage import load, results_in

RESULTS = Path("results")
FORMS = ("png", "svg", "pdf")


def file_name(name: str) -> str:
    """A user's name for something, made safe as one part of a path."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:80] or "result"


def file_of(owner: Presentation, suffix: str) -> str:
    return f"{file_name(owner.name)}.{suffix}"


def files_of(owner: Presentation) -> list[str]:
    """All that may be written for one result, which itself comes first."""
    suffixes = ("nc", *owner.exports, *FORMS)
    return [file_of(owner, suffix) for suffix in suffixes]


def require_room(out: Path | None, files: Iterable[str], overwrite: bool) -> None:
    """Refuse, before any work, a folder that cannot be written or that holds these files."""
    folder = RESULTS if out is None else out
    with writing_to(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        if out is None:
            return
        report.require_replaceable(out)
        if not overwrite and (taken := [name for name in files if (out / name).exists()]):
            raise InputError(
                f"{out} already holds {taken[0]}; choose another folder, or add --overwrite"
            )


def make_folder(out: Path | None, name: str) -> Path:
    """`out`, or a new folder under results/ that no other run can be given."""
    with writing_to(out or RESULTS):
        (out or RESULTS).mkdir(parents=True, exist_ok=True)
        if out is not None:
            return out
        stem = f"{file_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            folder = RESULTS / (stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder


def read_folder(folder: Path, order: Sequence[str] = ()) -> dict[str, xr.Dataset]:
    """Every result in a folder, by the name of its file, with those in `order` first."""
    paths = sorted(results_in(folder), key=lambda path: [*order, path.stem].index(path.stem))
    return {path.stem: load(path) for path in paths}


def earlier_sections(folder: Path, fresh: Mapping[str, object]) -> list[report.Section]:
    """The results that a folder held already, so that its report still covers them."""
    sections = []
    for path in sorted([*folder.glob("[!.]*.nc"), *folder.glob("[!.]*.zarr")]):
        if path.stem not in map(file_name, fresh):
            try:
                result = load(path)
            except InputError:
                continue  # the user's own file
            picture = path.with_suffix(".png")
            sections.append(
                report.section_of(
                    path.stem, result, picture.read_bytes() if picture.is_file() else None
                )
            )
    return sections
