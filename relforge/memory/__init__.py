"""Feedback that agents recall by relevance, within a run and across runs."""

from relforge.memory.lesson import Lesson
from relforge.memory.store import Memory

__all__ = ["Lesson", "Memory"]
