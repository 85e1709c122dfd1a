"""Keeping a deployed model up to date: learn, audit, predict and export."""
