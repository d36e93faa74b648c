"""``uom run``: one chapter with its results kept, and the recording of full-size runs."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import distribution, version
from itertools import count
from pathlib import Path
from typing import Any

from uom_lib.book import claims
from uom_lib.book.paths import files_under, library_of
from uom_lib.cli import fingerprints, notebooks, parameters, prose
from uom_lib.saving import replacing

LIBRARIES = ("uom-lib", "numpy", "scipy", "numba", "pandas", "scikit-learn", "gymnasium")


def describe(path: Path) -> str:
    """A notebook's name, title and parameters."""
    lines = [line for cell in notebooks.read(path).cells for line in cell.source.splitlines()]
    title = next((line[2:] for line in lines if line.startswith("# ")), "")
    return f"{path.stem}: {title}\n{parameters.describe(path)}".rstrip()


def _results(path: Path) -> Path:
    return notebooks.book_of(path) / "data" / "results" / path.stem


def _commit(path: Path) -> str | None:
    """The library's commit. It is "dirty" if the library, this notebook or its size was edited."""
    library = library_of(notebooks.book_of(path))
    if not ((library.parent / ".git").exists() and shutil.which("git")):
        origin = json.loads(distribution("uom-lib").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")

    def git(*words: str | Path) -> str:
        done = subprocess.run(["git", *words], cwd=library, capture_output=True)
        return done.stdout.decode(errors="replace").strip()

    used = [library, path, _results(path) / "paper.json"]
    edits = git("status", "--porcelain", *(f for f in used if f.is_relative_to(library.parent)))
    return git("rev-parse", "HEAD") + ("-dirty" if edits else "")


def settings(path: Path, pairs: Sequence[Sequence[str]], full_size: bool) -> dict[str, Any]:
    """What overrides a notebook's defaults: an earlier run's values, the full size, then -p."""
    profile = _results(path) / "paper.json"
    if full_size and not profile.is_file():
        raise ValueError(f"{path.stem} has no published size, as {profile} does not exist.")
    size = json.loads(profile.read_bytes()) if full_size else {}
    first = [(name, v if isinstance(v, str) else repr(v)) for name, v in size.items()]
    return parameters.injected(path) | parameters.parse(path, [*first, *pairs])


def new_folder(out: Path | None, name: str) -> Path:
    """``out``, or the first free folder in runs/. Of two commands that race, only one gets it."""
    for folder in [out.expanduser()] if out else (Path("runs", f"{name}-{n}") for n in count(1)):
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            with suppress(FileExistsError):
                (folder / "results").mkdir()
                return folder
    raise ValueError(f"{out} is in use or holds files; give --out a new or empty folder.")


def run_into(path: Path, values: dict[str, Any], out: Path, **env: str) -> None:
    """Run a notebook, and leave it in ``out`` with its figures, tables and record."""
    print(f"Running {path}", flush=True)
    used = {name: default for name, (default, _) in parameters.declared(path).items()} | values
    stamps = fingerprints.stamps(fingerprints.reached(path, values))
    about: dict[str, Any] = {
        "chapter": path.stem,
        "parameters": used,
        "seed": used.get("seed"),
        "versions": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        "commit": _commit(path),
        "fingerprint": fingerprints.fingerprint(path, values),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "date": datetime.now(UTC).date().isoformat(),
    }
    del stamps[path]  # the notebook is read once, at the start
    start = time.perf_counter()
    env["UOM_OUT"] = str(out.resolve())
    executed = notebooks.execute(path, out / path.name, values, None, **env)
    about["seconds"] = round(time.perf_counter() - start, 1)
    about["results"] = {f.name: fingerprints.content(f) for f in files_under(out / "results")}
    sys.stderr.write(notebooks.warnings(executed))
    if fingerprints.stamps(stamps) != stamps:
        about["fingerprint"] = None
        print("The library or data changed during this run: it may mix versions.", file=sys.stderr)
    (out / "record.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
    prose.prepare(executed, notebooks.book_of(path))
    notebooks.write(executed, out / path.name)


def run(path: Path, pairs: Sequence[Sequence[str]], out: Path | None, full_size: bool) -> None:
    """Run one notebook into a new folder."""
    values = settings(path, pairs, full_size)
    run_into(path, values, out := new_folder(out, path.stem))
    print(f"The results are in {out}")


def is_current(path: Path) -> bool:
    """Whether a chapter's record is whole, and came from today's code and published size."""
    fingerprint = fingerprints.fingerprint(path, settings(path, [], full_size=True))
    try:
        about = json.loads((_results(path) / "record.json").read_bytes())
        tables = {name: fingerprints.content(_results(path) / name) for name in about["results"]}
        return (about["fingerprint"], about["results"]) == (fingerprint, tables)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _replace_record(folder: Path, run: Path) -> None:
    """record.json comes last, so a record that was cut off is out of date."""
    for new in [*files_under(run / "results"), run / "record.json"]:
        with replacing(folder / new.name) as scratch:
            shutil.copyfile(new, scratch)
    for old in folder.glob("*.csv"):
        if not (run / "results" / old.name).exists():
            old.unlink()


def record(path: Path, out: Path | None) -> None:
    """Bring a chapter's record up to date. Given ``out``, run it in any case, and keep the run."""
    notebooks.require_own_copy(notebooks.book_of(path))
    if not out and is_current(path):
        print(f"Skipping {path.stem}: its record matches the code and parameters")
        return
    values = settings(path, [], full_size=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = new_folder(out or Path(scratch), path.stem)
        run_into(path, values, folder, UOM_RECORDING="1")
        _replace_record(_results(path), folder)
    print(f"Recorded {path.stem} in {_results(path)}")


def record_all(root: Path, out: Path | None) -> None:
    """Record each chapter that has claims or a published size."""
    judged = set(claims.table().chapter)
    for name, path in notebooks.chapters(root).items():
        if name in judged or _results(path).is_dir():
            record(path, out and out / name)
