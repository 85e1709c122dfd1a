"""One method a file. `unswayed.catalog` names them."""
