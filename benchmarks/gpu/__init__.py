"""`make gpu-report`: checks, times and tunes on a real GPU, with no network."""
