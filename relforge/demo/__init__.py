"""A small real database and a task on it. README.md in this folder says where the data comes from."""

from pathlib import Path

DATABASE = Path(__file__).with_name("flights")
TASK = Path(__file__).with_name("late-arrival.yaml")
