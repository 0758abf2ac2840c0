"""Serializes a `cv2.FileNode` as XML, without importing cv2."""

from html import escape
from typing import Any


def serialize_node(name: str, node: Any) -> str:
    """Return `node` as an element called `name`, in the layout of `cv2.FileStorage`."""
    return f"<{name}>{_serialize_content(node)}</{name}>"


def _serialize_content(node: Any) -> str:
    """Return the child elements of a map or a sequence, or the text of a scalar."""
    if node.isMap():
        keys = node.keys()
        return "".join(serialize_node(key, node.getNode(key)) for key in keys)
    if node.isSeq():
        return " ".join(
            serialize_node("_", item) if item.isMap() or item.isSeq() else _serialize_content(item)
            for item in map(node.at, range(node.size()))
        )
    return repr(node.real()) if node.isInt() or node.isReal() else escape(node.string())
