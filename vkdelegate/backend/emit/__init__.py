"""One target's way to SPIR-V, and into the file."""
