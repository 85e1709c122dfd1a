"""Streams of tasks, their published protocols and their scoring."""
