"""Loads and runs programs through the C API. Imports no torch."""
