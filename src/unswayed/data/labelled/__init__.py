"""A user's own labelled images: class folders, a label table, Parquet or a torch data set."""

from unswayed.data.labelled.names import clean_name
from unswayed.data.labelled.reading import Labelled, read_labelled

__all__ = ["Labelled", "clean_name", "read_labelled"]
