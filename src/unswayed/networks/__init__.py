"""Backbones, heads and GANs."""
