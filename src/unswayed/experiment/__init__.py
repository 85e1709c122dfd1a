"""Running a method on a benchmark, and what such a run leaves on disk."""
