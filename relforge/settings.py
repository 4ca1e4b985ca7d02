"""The choices that a user makes about a run."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from relforge.database.yaml_model import explain
from relforge.errors import InputError

ROLES = ("schema", "generator", "filter", "feedback")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    llm: str | None = None
    role_llms: dict[str, str] = {}
    """Another model for a role (schema, generator, filter, feedback) or an instance (generator-2)."""
    llm_timeout: float = Field(120, gt=0)
    replay: Path | None = None
    """An earlier run's folder, whose recorded replies stand in for the provider."""
    preset: Literal["default", "paper"] = "default"
    share: Literal["schema", "stats", "rows"] = "stats"
    rdl: Literal["linear-sage", "resnet-sage", "dbformer"] | None = None
    """A graph model to train after the features, and to blend in if held-out rows support it."""
    target_dialect: Literal["duckdb", "postgres", "mysql", "spark"] | None = None
    """Keep only the features that `export` can write for it."""
    instances: int = Field(3, ge=1, le=16)
    rounds: int = Field(3, ge=1)
    """At most this many for the built-in agents, and again for the model-backed ones."""
    schema_selection: bool = True
    reasoning_filter: bool = True
    feedback: bool = True
    seed: int = Field(0, ge=0, lt=2**31)
    time_budget: float | None = Field(None, gt=0)
    token_budget: int | None = Field(None, gt=0)
    memory_dir: Path | None = None
    memory_limit: float | None = Field(None, ge=1)
    """In gigabytes."""
    query_timeout: float = Field(30, gt=0)
    """Seconds that one model-written query may take in the search."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        known = [*ROLES, *(f"generator-{i + 1}" for i in range(self.instances))]
        if unknown := [role for role in self.role_llms if role not in known]:
            raise InputError(f"There is no role {unknown[0]!r}. Choose from: {', '.join(known)}.")
        if self.role_llms and not self.llm:
            raise InputError("A model for one role needs a model for the others. Name it with --llm.")
