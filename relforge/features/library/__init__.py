"""The generic feature library: queries chosen from the schema and the data alone."""
