"""Finds where a model's results diverge, and where its time goes."""
