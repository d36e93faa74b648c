"""Interactive figures that need neither a kernel nor a network."""

import base64
import html
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np

from uom_lib.plot.style import as_png, png_metadata

_PAGE = """<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>
<style>html {{ background: #fff; color: #222; font: 14px/1.35 system-ui, sans-serif }}
body {{ margin: 0; padding: 8px; display: flow-root }}</style></head><body>
<script>const DATA = {data};
const unpacked = ([kind, text]) =>
  new window[kind](Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
new ResizeObserver(() => {{
  if (window.frameElement) frameElement.style.height = document.body.offsetHeight + 1 + "px";
}}).observe(document.body);</script>{body}</body></html>"""


def packed(array: np.ndarray) -> list[str]:
    """Floats, or counts, in few bytes. The page's ``unpacked`` makes a typed array of them."""
    integers = "Int32" if array.max(initial=0) >= 2**16 else "Uint16"
    kind = "Float32" if array.dtype.kind == "f" else integers
    little_endian = np.dtype(kind.lower()).newbyteorder("<")
    return [f"{kind}Array", base64.b64encode(array.astype(little_endian).tobytes()).decode()]


@dataclass(frozen=True)
class Frame:
    """An interactive figure, which a notebook shows when it is the value of a cell.

    ``still`` draws, and returns the axes of, what stands in for it where no script may run.
    """

    name: str
    data: Mapping[str, Any] = field(repr=False)
    title: str
    still: Callable[[], Any] | None = field(default=None, repr=False)

    def document(self) -> str:
        """The whole figure as one HTML page."""
        asset = resources.files("uom_lib.plot") / "assets" / f"{self.name}.html"
        data = json.dumps(self.data, separators=(",", ":"), default=lambda array: array.tolist())
        return _PAGE.format(
            title=html.escape(self.title),
            data=data.replace("<", r"\u003c"),  # text in the data cannot close the script
            body=asset.read_text(encoding="utf-8"),
        )

    def _repr_html_(self) -> str:
        return (
            f'<iframe class="figure-{self.name}" title="{html.escape(self.title)}" '
            'style="width:100%;height:520px;border:0;border-radius:6px" '
            f'srcdoc="{html.escape(self.document())}"></iframe>'
        )

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]] | None:
        if self.still is None:
            return None
        figure = self.still().figure
        figure.suptitle("A still picture: run the cell to play with it.", fontsize=9)
        return (png := as_png(figure)), png_metadata(png, self.title)

    def __repr__(self) -> str:
        return f"[Interactive figure: {self.title}. Run this cell to show it.]"
