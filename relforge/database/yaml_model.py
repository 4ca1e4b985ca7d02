"""Read a hand-written YAML file into a pydantic model, or say what is wrong with it."""

import re
from collections.abc import Hashable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from relforge.errors import InputError, suggest

MAX_BYTES = 2_000_000
Model = TypeVar("Model", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the model to convert: `no`, `on` and `007` can all be names. Refuses repeated keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_model(path: str | Path, model: type[Model]) -> Model:
    """The file as `model`, with the latitude of `tidy`. Any fault is one InputError that names the file and the key."""
    fields = _read_yaml(Path(path))
    if not isinstance(fields, dict):
        raise InputError(f"{path} holds no settings. Write `key: value` lines, such as `{_first_key(model)}: ...`.")
    try:
        return model.model_validate(tidy(fields, model))
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def tidy(value: Any, annotation: Any, place: str = "") -> Any:
    """Bring a value, as typed by hand, to the form that `annotation` expects.

    Keys and fixed choices may differ in case, spaces and dashes; one item stands for a list of one; a key left empty
    takes its default. An unknown key is an InputError.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        fitting = (option for option in arguments if _is_mapping(option) == isinstance(value, dict))
        return tidy(value, next(fitting, Any), place)
    if origin is Literal and isinstance(value, str):
        return _plain(value) if _plain(value) in arguments else value
    if origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [tidy(item, arguments[0], place) for item in items if item is not None]
    if not _is_mapping(annotation) or not isinstance(value, dict | NoneType):
        return value
    if origin is dict:
        return {key: tidy(item, arguments[1], f"{place}{key}.") for key, item in (value or {}).items()}
    return _tidy_fields(value or {}, annotation, place)


def explain(error: ValidationError) -> str:
    """The first fault that pydantic found, as the key and the remedy."""
    fault = error.errors()[0]
    key = ".".join(str(part + 1) if isinstance(part, int) else part for part in fault["loc"] if "[" not in str(part))
    if fault["type"] == "missing":
        return f"`{key}` is missing. Add it."
    if fault["type"] == "value_error":
        return f"`{key}`: " * bool(key) + str(fault["ctx"]["error"])
    found = fault["input"]
    shown = "a list" if isinstance(found, list) else "a mapping" if isinstance(found, dict) else repr(found)[:80]
    expected = re.sub(r"a valid dictionary.*", "a set of `key: value` pairs", fault["msg"])
    return f"`{key}` is {shown}. {expected.replace('Input should', 'It should')}."


def _read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Is it the YAML file that you meant?")
        text = path.read_bytes().replace(":\xa0".encode(), b": ")  # text copied from a page has no-break spaces
        documents = [found for found in yaml.load_all(text, _TextLoader) if found is not None]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.position}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Keep one." if "twice" in str(error.problem) else _SYNTAX_REMEDY
        raise InputError(f"{path}{line}: {error.problem}. {remedy}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Is it the YAML file that you meant?") from None
    if len(documents) > 1:
        raise InputError(f"{path} holds {len(documents)} documents. Remove the `---` lines between them.")
    return documents[0] if documents else None


_SYNTAX_REMEDY = "Indent with spaces, and put quotes around a whole value that contains a colon, a comma or quotes."


def _tidy_fields(given: dict[Any, Any], model: type[BaseModel], place: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = _plain(str(key))
        if name not in model.model_fields:
            raise InputError(f"`{place}{key}` is not a known key. {suggest(name, model.model_fields)}")
        if name in fields:
            raise InputError(f"`{place}{name}` is given twice. Keep one.")
        annotation = model.model_fields[name].annotation
        if value is not None or NoneType in get_args(annotation):
            fields[name] = tidy(value, annotation, f"{place}{name}.")
    return fields


def _is_mapping(annotation: Any) -> bool:
    if origin := get_origin(annotation):
        return origin is dict
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _plain(word: str) -> str:
    return re.sub(r"[\s-]+", "_", word.strip().lower())


def _first_key(model: type[BaseModel]) -> str:
    required = (name for name, field in model.model_fields.items() if field.is_required())
    return next(required, next(iter(model.model_fields)))
