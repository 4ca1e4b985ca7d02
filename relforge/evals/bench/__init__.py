"""Batch runs: methods on tasks, each job in a process of its own, and the tables that compare them."""
