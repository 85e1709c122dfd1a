"""Unswayed."""
