"""Public collections of databases, which `ctu:NAME` and `relbench:NAME` name."""
