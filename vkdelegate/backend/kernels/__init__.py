"""One builder per shader template, and the way from GLSL to SPIR-V."""
