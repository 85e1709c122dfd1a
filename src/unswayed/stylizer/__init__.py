"""`unswayed stylize train`: training the light stylizer."""
