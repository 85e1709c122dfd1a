"""What `unswayed audit` writes."""
