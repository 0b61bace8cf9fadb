"""From a name, file or callable to something that can be called on any case."""
