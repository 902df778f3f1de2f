"""Decisions about a whole view, which are taken before its groups are lowered."""
