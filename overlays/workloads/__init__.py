"""Saved workloads, and the page and command that estimate them."""
