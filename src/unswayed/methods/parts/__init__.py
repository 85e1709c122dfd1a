"""Machinery that is too large for the file of the method that uses it."""
