"""A user's own labelled images: class folders, a label table, Parquet or a Python data set."""

from unswayed.data.labelled.names import clean_name, match_classes
from unswayed.data.labelled.reading import Labelled, read_labelled, read_unlabelled

__all__ = ["Labelled", "clean_name", "match_classes", "read_labelled", "read_unlabelled"]
