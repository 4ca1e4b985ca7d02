"""Spark as the engine. The queries are DuckDB's own, translated by `features.export`."""
