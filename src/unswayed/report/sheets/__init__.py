"""The tables and figures that `unswayed reproduce` writes."""
