"""Parses the XML and JSON of label files, with limits on nesting and expansion."""

import json
import re
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from cascado.datasets.limits import check_nesting_depth
from cascado.datasets.text import read_prefix

_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
_FIRST_TAG = re.compile(r"[^<\w]*(?:<[?!][^<]*)*<([\w.:-]+)")


def read_root_tag(file: Path) -> str | None:
    """Return the lowercase name of the root element of `file`, or None if it is not XML."""
    match = _FIRST_TAG.match(_COMMENT.sub("", read_prefix(file)))
    return match[1].lower() if match else None


def parse_xml(file: Path, content: bytes) -> Element:
    """Return the root element of `content`, read from `file`, with lowercase names."""
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        check_nesting_depth(depth)
        builder.start(tag.lower(), {name.lower(): value for name, value in attributes.items()})

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _reject_entity_declaration
    parser.AttlistDeclHandler = _reject_attribute_declaration
    try:
        parser.Parse(content.lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        is_invalid_byte = "invalid token" in str(error)
        hint = "; check the syntax, and that the encoding is UTF-8" if is_invalid_byte else ""
        raise ValueError(f"{file}: cannot read the XML: {error}{hint}") from None
    return builder.close()


def parse_json(text: str, subject: str) -> Any:
    """Return the JSON value of `text`; an error message starts with `subject`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "nesting exceeds the recursion limit"
        raise ValueError(f"{subject}: not valid JSON: {cause}") from None


def get_child_text(element: Element, path: str) -> str:
    """Return the stripped text at `path` below `element`, or "" if there is none."""
    return (element.findtext(path) or "").strip()


def _reject_attribute_declaration(tag: str, *_: object) -> NoReturn:
    # Default values would be copied into every element.
    raise ValueError(f"it declares attributes for <{tag}>, which is not allowed")


def _reject_entity_declaration(name: str, *_: object) -> NoReturn:
    # Entities can expand without bound or name other files, and no labelling tool writes any.
    raise ValueError(f"it declares the entity {name!r}, and entities are not allowed")
