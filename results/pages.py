"""In a page, a table runs from `<!-- table: WHAT -->` to `<!-- end -->`.

WHAT is an `unswayed reproduce` command, or a name in `results.arranged.TABLES`.
"""

import re
from pathlib import Path

from results.arranged import TABLES
from results.papers import reproduced

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def regenerated(page):
    def table(match):
        what = match[1]
        text = reproduced(what) if what.startswith("unswayed reproduce") else TABLES[what]()
        return f"<!-- table: {what} -->\n\n{text}\n\n<!-- end -->"

    marked = re.compile(r"^<!-- table: ([^\n]+) -->\n.*?<!-- end -->", re.DOTALL | re.MULTILINE)
    return marked.sub(table, page.read_text("utf-8"))
