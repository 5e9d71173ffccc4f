"""Rewrites of a partition's graph, before its operators are lowered."""
