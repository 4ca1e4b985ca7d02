"""Features as SQL that other engines run: lower a stored query to plain joins, then translate those."""
