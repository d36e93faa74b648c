"""The command line."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

BOOK_TOOLS = ("papermill", "ipykernel", "jupyter_book", "sphinx_proof", "sphinx_exercise")
CHAPTER = "a name such as 06-starcraft, its number, or the path of a notebook"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="uom", description="Build the book, or run a chapter.")
    parser.add_argument("--version", action="version", version=version("uom-lib"))
    commands = parser.add_subparsers(dest="command", required=True)

    book = commands.add_parser("book", help="execute the notebooks and write the HTML book")
    book.add_argument("dir", type=Path, help="the book's folder; a new one receives the sources")

    run = commands.add_parser("run", help="run a chapter with your parameters")
    run.add_argument("chapter", nargs="?", help=CHAPTER)
    run.add_argument("--list", action="store_true", help="show chapters and their parameters")

    sweep = commands.add_parser("sweep", help="tabulate and plot a chapter against one parameter")
    sweep.add_argument("chapter", help=CHAPTER)
    sweep.add_argument("name", help="the parameter to vary")
    sweep.add_argument("values", nargs="+", help="its values, one run for each")

    pair = {"nargs": 2, "action": "append", "default": [], "metavar": ("NAME", "VALUE")}
    recording = "; without -p, record it in data/; with no chapter, renew each stale record"
    for command, more in ((run, recording), (sweep, "")):
        command.add_argument("-p", help="set a parameter", **pair)  # type: ignore[arg-type]
        command.add_argument("--out", type=Path, help="a new folder (default: one in runs/)")
        command.add_argument("--profile", choices=["paper"], help=f"use the published size{more}")

    refresh = commands.add_parser("refresh", help="renew the outputs stored in the notebooks")
    refresh.add_argument("chapters", nargs="*", help="names, numbers or paths (default: all)")
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    """argparse takes a value like ``-x0`` or ``-1e-3`` for an option, unless it holds a space."""
    spaced = [
        f" {word}" if (i > 1 and words[i - 2] == "-p") or re.match(r"-[\d.]", word) else word
        for i, word in enumerate(words)
    ]
    args = _parser().parse_args(spaced)
    args.p = [(name, value.removeprefix(" ")) for name, value in getattr(args, "p", [])]
    args.values = [value.removeprefix(" ") for value in getattr(args, "values", [])]
    return args


def _dispatch(args: argparse.Namespace) -> None:
    from uom_lib.book.paths import book_root
    from uom_lib.cli import building, notebooks, running, sweeping

    root = book_root()
    if args.command == "book":
        building.build(args.dir.expanduser().resolve())
    elif args.command == "refresh":
        building.refresh(root, args.chapters)
    elif args.chapter is None and args.list:
        print(*map(running.describe, notebooks.chapters(root).values()), sep="\n\n")
    elif args.chapter is None and args.profile and not args.p:
        running.record_all(root, args.out)
    else:
        path = notebooks.find(root, args.chapter)
        root, full_size = notebooks.book_of(path), bool(args.profile)
        with notebooks.environment(UOM_BOOK=str(root)):
            if args.command == "sweep":
                sweeping.sweep(path, args.name, args.values, args.p, args.out, full_size)
            elif args.list:
                print(running.describe(path))
            elif full_size and not args.p and path in notebooks.chapters(root).values():
                running.record(path, args.out)
            else:
                running.run(path, args.p, args.out, full_size)


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``uom``, and return its exit status."""
    args = _parse(sys.argv[1:] if argv is None else argv)
    try:
        if not all(map(find_spec, BOOK_TOOLS)):
            raise ValueError(
                "the book's tools are missing. Install the extra uom-lib[book]: "
                'in a checkout, pip install ".[book]".'
            )
        _dispatch(args)
    except (ValueError, OSError, SyntaxError) as error:
        print(f"uom: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
