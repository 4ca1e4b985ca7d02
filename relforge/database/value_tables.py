"""Tables that no source holds: each is the distinct values of another table's column, and is made anew on opening."""

from relforge.database.schema import Schema
from relforge.database.sql import quote


def value_tables(schema: Schema) -> dict[str, tuple[str, str]]:
    """For each such table, the table and the column that its values come from."""
    return {name: (table.values_of, table.primary_key[0]) for name, table in schema.tables.items() if table.values_of}


def select_values(column: str, relation: str) -> str:
    return f"SELECT DISTINCT {quote(column)} FROM {relation} WHERE {quote(column)} IS NOT NULL"


def without_value_tables(schema: Schema) -> Schema:
    """The part of the schema that a source has to hold."""
    made = value_tables(schema)
    tables = {}
    for name, table in schema.tables.items():
        if name not in made:
            links = [link for link in table.foreign_keys if link.references not in made]
            tables[name] = table.model_copy(update={"foreign_keys": links})
    return schema.model_copy(update={"tables": tables})


def with_value_tables(loaded: Schema, declared: Schema) -> Schema:
    """Put back what `without_value_tables` took from `declared`."""
    made = value_tables(declared)
    tables = {}
    for name, table in loaded.tables.items():
        links = [link for link in declared.tables[name].foreign_keys if link.references in made]
        tables[name] = table.model_copy(update={"foreign_keys": [*table.foreign_keys, *links]})
    return loaded.model_copy(update={"tables": tables | {name: declared.tables[name] for name in made}})
