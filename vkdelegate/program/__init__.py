"""Programs: the emitter and the file format."""
