"""``uom sweep``: one chapter at several values of a parameter, as one table and one plot."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from uom_lib.book import claims
from uom_lib.cli import running
from uom_lib.readers.spreadsheets import safe_csv


def _measurements(folder: Path) -> pd.DataFrame:
    """What each claim measured in a run, with its verdict."""
    runs = claims.stored_runs(folder / "results" / "claims.csv", folder / "record.json")
    tables = {
        key: run.measured.drop(columns="samples").assign(
            verdict=claims.verdict(claims.row(key), *run), run=folder.name
        )
        for key, run in runs.items()
    }
    return pd.concat(tables, names=["claim"]).reset_index() if tables else pd.DataFrame()


def sweep(
    path: Path,
    name: str,
    texts: Sequence[str],
    pairs: Sequence[Sequence[str]],
    out: Path | None,
    full_size: bool,
) -> None:
    """Run a notebook once for each value. One that fails does not stop the others."""
    from uom_lib.plot import style, sweeps

    if name in (fixed for fixed, _ in pairs):
        raise ValueError(f"{name} is both swept and set by -p; drop the -p.")
    runs = {text: running.settings(path, [*pairs, (name, text)], full_size) for text in texts}
    out, tables, failed = running.new_folder(out, f"{path.stem}-{name}"), {}, []
    for number, (text, values) in enumerate(runs.items(), 1):
        print(f"With {name} = {text}", flush=True)
        folder = running.new_folder(out / "results" / str(number), path.stem)
        try:
            running.run_into(path, values, folder)
            tables[text] = _measurements(folder)
        except ValueError as error:
            print(error, file=sys.stderr)
            failed.append(text)

    if tables := {text: table for text, table in tables.items() if len(table)}:
        table = pd.concat(tables, names=["value"]).reset_index("value").reset_index(drop=True)
        typed = table.assign(value=[runs[text][name] for text in table.value])
        safe_csv(typed.rename(columns={"value": name}), out / "sweep.csv", index=False)
        (out / "sweep.png").write_bytes(style.as_png(sweeps.sweep(table, name)))
        verdicts = table.groupby(["claim", "value"], sort=False).verdict.first().unstack()
        print(verdicts[list(tables)].rename_axis(index=None, columns=name).to_string(na_rep="–"))
        print(f"The table and the plot are {out / 'sweep.csv'} and {out / 'sweep.png'}")
    elif not failed:
        print(f"{path.stem} makes no claim to tabulate. Its runs are in {out / 'results'}")
    if failed:
        raise ValueError(f"the chapter failed with {name} = {', '.join(failed)}; see above.")
