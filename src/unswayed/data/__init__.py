"""Readers: files on disk become labelled uint8 images."""
