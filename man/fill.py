"""
Fills in a manual page's reference, and prints the result for scdoc. Usage: fill.py PAGE.scd SOURCE

@COMMANDS@ comes from SOURCE as `cordon __describe` prints it, and @KEYS@ from the JSON Schema SOURCE.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
TYPE_NAMES = {"string": "text", "integer": "number", "boolean": "true or false", "object": "map", "array": "list"}


def plain(text: str) -> str:
    """Escapes what scdoc would take for markup."""
    return re.sub(r"^[-.#\[\]|:;`]|[\\*_]", r"\\\g<0>", text)


def form(text: str) -> str:
    """Underlines the placeholders."""
    return re.sub(r"[A-Z]{2,}", r"_\g<0>_", text)


def command_section(command: Json) -> Iterator[str]:
    words = [f"*cordon {command['name']}*", form("[OPTIONS]") if command["options"] else "", form(command["operands"])]
    yield f"## {command['name']}"
    yield " ".join(filter(None, words))
    yield plain(command["summary"]) + "."
    for option in command["options"]:
        head = f"*--{option['name']}* {form(option['value'] or '')}".rstrip()
        yield f"{head}\n\t{plain(option['help'])}.{' It can be repeated.' if option['repeats'] else ''}"
    for example in command["examples"]:
        line = example["line"].replace("\\", "\\\\")
        yield f"{plain(example['help'])}:\n\n```\n{line}\n```"


def commands(path: str) -> Iterator[str]:
    for command in json.loads(Path(path).read_text()):
        yield from command_section(command)


class Keys:
    """Each map that the schema defines by name gets a section, in the order in which they are first mentioned."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.sections = {"The top level": schema}

    def target(self, node: Json) -> Json:
        found = self.schema
        for part in node["$ref"].split("/")[1:]:
            found = found[part]
        return found

    def kind(self, node: Json) -> str:
        if "$ref" in node:
            target, name = self.target(node), node["$ref"].rsplit("/", 1)[1]
            if "properties" not in target:
                return self.kind(target)
            if node["$ref"].count("/") > 2:
                return f"as in _{node['$ref'].split('/')[2]}_"
            self.sections.setdefault(name, target)
            return f"_{plain(name)}_"
        if "const" in node or "enum" in node:
            return " | ".join(f"*{plain(str(value))}*" for value in node.get("enum") or [node["const"]])
        if "type" not in node:
            return " or ".join(map(self.kind, node["oneOf"]))
        types = [node["type"]] if isinstance(node["type"], str) else node["type"]
        if {"string", "number", "boolean"} <= set(types):
            return "text"
        return " or ".join(self.type_name(node, name) for name in types if name != "null")

    def type_name(self, node: Json, name: str) -> str:
        if name == "array" and "items" in node:
            item = self.kind(node["items"])
            return f"list of ({item})" if " or " in item else f"list of {item}"
        if name == "object" and isinstance(node.get("additionalProperties"), dict):
            names = node.get("propertyNames", {})
            keys = self.kind(names) if "enum" in names else "names"
            return f"map of {keys} to {self.kind(node['additionalProperties'])}"
        return TYPE_NAMES.get(name, name)

    def description(self, node: Json) -> str:
        return str(node.get("description") or ("$ref" in node and self.description(self.target(node))) or "")

    def entries(self, node: Json, path: str = "") -> Iterator[str]:
        for key, value in node["properties"].items():
            required = ", required" if key in node.get("required", []) else ""
            head = f"*{plain(path + key)}*: {self.kind(value)}{required}"
            yield f"{head}\n\t{plain(self.description(value))}".rstrip()
            if "properties" in value:
                yield from self.entries(value, f"{path}{key}.")

    def paragraphs(self) -> Iterator[str]:
        done = 0
        while done < len(self.sections):
            name, node = list(self.sections.items())[done]
            done += 1
            yield f"## {name}"
            if "description" in node:
                yield plain(node["description"])
            yield from self.entries(node)


def keys(schema: str) -> Iterator[str]:
    return Keys(json.loads(Path(schema).read_text())).paragraphs()


def main(page: str, source: str) -> None:
    makers = {"@COMMANDS@": commands, "@KEYS@": keys}
    for line in Path(page).read_text().splitlines():
        print("\n\n".join(makers[line](source)) if line in makers else line)


if __name__ == "__main__":
    main(*sys.argv[1:])
