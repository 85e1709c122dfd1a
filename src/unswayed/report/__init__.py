"""Pages, charts and tables, made from stored results alone."""
