"""`python -m results` rewrites the docs' tables from the result files beside it."""

from results.pages import PAGES, ROOT, regenerated
from results.papers import landscape

for page in PAGES:
    page.write_text(regenerated(page), "utf-8")
(ROOT / "docs/images/landscape.png").write_bytes(landscape())
