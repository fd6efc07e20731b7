"""Judges request bodies by the types of the official SDKs, refusing any field that they do not name.

Reads a JSON list of [api, body] pairs, and prints a JSON list of objections, with null for a valid body.
"""

import collections.abc
import functools
import json
import sys
import types
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import get_type_hints, is_typeddict

TYPED_DICTS: dict[str, Any] = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}


class GeminiRequest(BaseModel):
    """The SDK has a type for each field of the body, but none for the whole."""

    model_config = ConfigDict(extra="forbid")

    contents: list[gemini.Content]
    generationConfig: gemini.GenerationConfig
    systemInstruction: gemini.Content | None = None
    tools: list[gemini.Tool] | None = None


class Mismatch(Exception):
    """A value is not of the type that the SDK declares."""


@functools.cache
def fields_of(typed_dict: Any) -> dict[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def check(value: object, expected: Any, path: str) -> None:
    """Pydantic would check an `Iterable` only when it is read, and would convert between types."""
    origin, arguments = get_origin(expected), get_args(expected)
    if expected in (object, Any):
        return
    if origin in (Required, NotRequired, Annotated):
        check(value, arguments[0], path)
    elif origin in (Union, types.UnionType):
        check_union(value, arguments, path)
    elif origin is Literal:
        require(any(type(value) is type(option) and value == option for option in arguments), value, expected, path)
    elif is_typeddict(expected) and isinstance(value, dict):
        check_fields(value, fields_of(expected), path)
    elif origin is dict and isinstance(value, dict):
        for name, item in value.items():
            check(item, arguments[1], f"{path}.{name}")
    elif is_sequence(origin) and isinstance(value, list):
        for index, item in enumerate(value):
            check(item, arguments[0], f"{path}[{index}]")
    else:
        require(type(value) is expected or (expected is float and type(value) is int), value, expected, path)


def is_sequence(origin: Any) -> bool:
    return origin in (list, collections.abc.Iterable, collections.abc.Sequence)


def require(holds: bool, value: object, expected: Any, path: str) -> None:
    if not holds:
        raise Mismatch(f"{path}: {value!r:.60} is not {expected!r:.100}")


def check_fields(value: dict[str, object], fields: dict[str, Any], path: str) -> None:
    required = {name for name, kind in fields.items() if get_origin(kind) is Required}
    if missing := required - value.keys():
        raise Mismatch(f"{path}: lacks {sorted(missing)}")
    if unknown := value.keys() - fields.keys():
        raise Mismatch(f"{path}: has unknown {sorted(unknown)}")
    for name, item in value.items():
        check(item, fields[name], f"{path}.{name}")


def check_union(value: object, options: tuple[Any, ...], path: str) -> None:
    objections = []
    for option in options:
        try:
            return check(value, option, path)
        except Mismatch as mismatch:
            objections.append(str(mismatch))
    # The option that got deepest is the one that was meant.
    raise Mismatch(max(objections, key=lambda objection: objection.index(":")))


def objection_to(api: str, body: object) -> str | None:
    try:
        if api == "gemini":
            GeminiRequest.model_validate_json(json.dumps(body))
        else:
            check(body, TYPED_DICTS[api], "body")
    except (Mismatch, ValidationError) as objection:
        return str(objection)
    return None


if __name__ == "__main__":
    json.dump([objection_to(api, body) for api, body in json.load(sys.stdin)], sys.stdout)
