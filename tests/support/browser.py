"""Checks on a page that is open in Chromium: accessibility, width, and what it prints."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pypdfium2

from tests.support.shared_data import skip_or_fail

PAPERS = ("A4", "Letter")
PHONE = {"width": 360, "height": 740}

_AXE = Path(sys.prefix) / "node_modules/axe-core/axe.min.js"
_UNFOLD = "document.querySelectorAll('details').forEach(each => each.open = true)"
# What lies past the page's edges, other than inside a box that scrolls.
_OUTSIDE = """() => [...document.querySelectorAll('main *')].filter(node => {
  const scroll = node.parentElement.closest('.scroll'), box = node.getBoundingClientRect();
  if (scroll && getComputedStyle(scroll).overflowX === 'auto') return false;
  return box.width && (box.left < -1 || box.right > innerWidth + 1);
}).map(node => node.outerHTML.slice(0, 100))"""


def assert_accessible(page):
    """Fails if axe finds a serious or critical fault, in light or dark mode, with everything unfolded."""
    if not _AXE.exists():
        skip_or_fail("axe-core is not installed; .ci/run has the command")
    page.evaluate(_AXE.read_text(encoding="utf-8"))
    page.evaluate(_UNFOLD)
    faults = []
    # Only colours differ in dark mode.
    for scheme, rules in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        options = {"preload": False, "resultTypes": ["violations"], **rules}
        faults += [
            f"{scheme}: {fault['id']}: {node['html'][:120]}: {node['failureSummary']}"
            for fault in page.evaluate("async options => (await axe.run(options)).violations", options)
            if fault["impact"] in ("serious", "critical")
            for node in fault["nodes"][:3]
        ]
    assert not faults, "\n".join(faults)


def assert_fits(page):
    """Fails if the page, with everything unfolded, is wider than its window."""
    page.evaluate(_UNFOLD)
    outside = page.evaluate(_OUTSIDE)
    assert not outside, outside[:5]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


class Sheet(NamedTuple):
    text: str  # only what lies on the paper, with single spaces
    picture: np.ndarray  # rows of RGB pixels


def printed(page, paper, scale=1.5):
    """Returns the sheets that the page prints on, with a browser's default of no backgrounds."""
    with pypdfium2.PdfDocument(page.pdf(format=paper)) as document:
        return [
            Sheet(
                " ".join(sheet.get_textpage().get_text_bounded().split()),
                np.array(sheet.render(scale=scale, rev_byteorder=True).to_numpy()[..., :3]),
            )
            for sheet in document
        ]
