"""`unswayed reproduce`: the papers' tables and figures, each described by a file in tables/."""
