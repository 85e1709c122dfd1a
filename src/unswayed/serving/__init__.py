"""Putting a model to use: labelling images, and exporting it."""
