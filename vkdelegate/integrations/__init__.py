"""Bridges to other libraries. Each needs its library installed."""
