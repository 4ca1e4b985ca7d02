"""Readers that turn each kind of source into typed Parquet files."""
