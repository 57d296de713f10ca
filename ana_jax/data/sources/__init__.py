"""One reader for each kind of source, and the resolution of names and paths to readers."""
