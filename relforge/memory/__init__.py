"""Feedback that agents recall by relevance, within a run and across runs."""

from relforge.memory.lesson import Lesson, Written
from relforge.memory.store import Memory

__all__ = ["Lesson", "Memory", "Written"]
