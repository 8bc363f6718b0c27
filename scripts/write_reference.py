"""Writes docs/reference/ from the public headers and the docstrings of the built Python package: `make reference`."""

import ast
import ctypes
import enum
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import whimbrel

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include/whimbrel"
ACCESS = (" public:", " protected:", " private:")


class Entry(NamedTuple):
    signature: str
    doc: str
    members: list["Entry"] | None = None


def one_line(text: str) -> str:
    return " ".join(text.split())


def comment_text(lines: list[str]) -> str:
    return one_line(" ".join(re.sub(r"^\s*(///<?|/\*|\*(?!/))|\*/$", "", line) for line in lines))


def is_template_head(code: list[str]) -> bool:
    return code[0].startswith("template") and code[-1].endswith(">")


def statements(lines: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Splits unindented code into comments and what each stands over, by the layout that clang-format gives it."""
    comment: list[str] = []
    code: list[str] = []
    for line in [*lines, "", ";"]:
        if code and line and not line.startswith((" ", "}")) and not is_template_head(code):
            yield comment, code
            comment, code = [], []
        if code:
            code.append(line)
        elif line.startswith(("///", "/*", " *")):
            comment.append(line)
        elif not line:
            comment = []
        elif not line.startswith("//"):
            code.append(line)


def public_part(body: list[str], is_public: bool) -> Iterator[str]:
    for line in body:
        if line in ACCESS:
            is_public = line == " public:"
        elif is_public:
            yield line[2:]


def without_body(declaration: str) -> str:
    """Cuts a function's initializer list and body. Braces in default arguments are inside parentheses."""
    depth, has_parameters = 0, False
    for at, character in enumerate(declaration):
        depth += (character == "(") - (character == ")")
        has_parameters |= character == ")"
        if (
            has_parameters
            and depth == 0
            and re.match(r"(?<!=) [{:] ?", declaration[at:])
            and declaration[at - 1] != "="
        ):
            return declaration[:at]
    return re.sub(r"(^template .*constexpr [^=(]*) = .*", r"\1", declaration.rstrip(";,"))


def declarations(lines: list[str]) -> Iterator[Entry]:
    for comment, code in statements(lines):
        text = re.sub(r"WHIMBREL_API |\binline ", "", "\n".join(code).strip())
        if record := re.match(r"((?:template.*\n)?(?:typedef )?(class|struct|enum)\b.*) \{\n((?:.*\n)*)\}", text):
            body = public_part(record[3].splitlines(), is_public=record[2] != "class")
            yield Entry(one_line(record[1]), comment_text(comment), list(declarations(list(body))))
        elif not re.fullmatch(r"(class|struct) \w+;|friend .*", text, re.DOTALL):
            text, *trailing = re.split(r"  (?=///<|/\*)", text, maxsplit=1)
            yield Entry(without_body(one_line(text)), comment_text(comment + trailing))


def header_entries(header: Path) -> list[Entry]:
    inner_namespace = r"^namespace (?!whimbrel )(\w+) \{\n(class \w+;\n\}|.*?^\}  // namespace \1)$"
    text = re.sub(inner_namespace, "", header.read_text(), flags=re.DOTALL | re.MULTILINE)
    text = re.sub(
        r"^#(.*\\\n)*.*|^(namespace|extern) .*\{$|^\}(  //.*)?$(?=\n*(#endif|\Z))", "", text, flags=re.MULTILINE
    )
    return list(declarations(text.splitlines()))


def source_of(value: Any) -> Any:
    """The syntax tree, which spells annotations and defaults as the author did. None for native code."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    except (OSError, TypeError):
        return None


def python_entry(name: str, value: Any) -> Entry:
    source = source_of(value.fget if isinstance(value, property) else value)
    doc = one_line(ast.get_docstring(source) or "") if source else ""
    if inspect.isclass(value):
        public = [base for base in value.__bases__ if base.__name__ in whimbrel.__all__ or issubclass(base, Exception)]
        bases = f"({', '.join(base.__name__ for base in public)})" if public else ""
        return Entry(f"class {name}{bases}", doc if source else str(value.__doc__), list(python_members(value)))
    if isinstance(value, property):
        return Entry(f"{name}: {ast.unparse(source.returns)}" if source else name, doc)
    if source:
        prefix = "async " if isinstance(source, ast.AsyncFunctionDef) else ""
        return Entry(f"{prefix}{name}({ast.unparse(source.args)}) -> {ast.unparse(source.returns)}", doc)
    signature, native_doc, *_ = value.__nb_signature__[0]
    return Entry(name + signature[signature.index("(") :], native_doc or "")


def python_members(cls: type) -> Iterator[Entry]:
    if issubclass(cls, enum.Enum):
        yield from (Entry(member.name, "") for member in cls)
        return
    members: dict[str, Entry] = {}
    for base in (base for base in cls.__mro__ if base.__module__.startswith("whimbrel")):
        written: list[Any]
        if source := source_of(base):
            written = [
                node for node in source.body if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.AsyncFunctionDef)
            ]
        else:
            written = [name for name, member in vars(base).items() if not inspect.ismethoddescriptor(member)]
        for node in written:
            if isinstance(node, ast.AnnAssign):
                members.setdefault(ast.unparse(node.target), Entry(ast.unparse(node), ""))
            elif (name := getattr(node, "name", node))[0] != "_" or name == "__init__":
                members.setdefault(name, python_entry(name, getattr(base, name)))
    yield from (entry for name, entry in members.items() if name[0] != "_" or name == "__init__")


def items(entries: list[Entry], indent: str = "") -> Iterator[str]:
    for entry in entries:
        yield f"{indent}- `{entry.signature}`" + (f"<br>{prose(entry.doc)}" if entry.doc else "")
        yield from items(entry.members or [], indent + "  ")


def prose(doc: str) -> str:
    """Outside code spans, Markdown would take a template's brackets for HTML."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", doc)


def page(title: str, introduction: str, sections: dict[str, list[Entry]]) -> str:
    lines = [f"# {title}", "", f"{introduction} `make reference` writes this page."]
    for heading, entries in sections.items():
        if entries:
            lines += ["", f"## {heading}", "", *items(entries)]
    return "\n".join(lines) + "\n"


def pages() -> dict[str, str]:
    headers = {f"`whimbrel/{header.name}`": header_entries(header) for header in sorted(HEADERS.glob("*.h"))}
    in_c = {name: headers.pop(name) for name in ("`whimbrel/whimbrel.h`", "`whimbrel/whimbrel_text.h`")}
    in_python: dict[str, list[Entry]] = {"Functions": []}
    errors = []
    for name in whimbrel.__all__:
        value = getattr(whimbrel, name)
        entry = python_entry(name, value)
        if not inspect.isclass(value):
            in_python["Functions"].append(entry)
        elif issubclass(value, BaseException):
            errors.append(entry)
        else:
            in_python[f"`{name}`"] = [entry]
    return {
        "cpp.md": page(
            "C++ reference",
            "Include `whimbrel/whimbrel.hpp`, and for text `whimbrel/text.h`. All is in the namespace `whimbrel`.",
            headers,
        ),
        "c.md": page("C reference", "[The C interface](../c-abi.md) has the rules that all of these follow.", in_c),
        "python.md": page(
            "Python reference", "[Python](../python.md) explains the options.", in_python | {"Errors": errors}
        ),
    }


def onnxruntime_page() -> str:
    """The stand-in itself says what it lacks, and the build has listed the header's entries."""
    library = Path(whimbrel.onnxruntime_library())
    list_missing = ctypes.CDLL(str(library)).whimbrel_unimplemented_entries
    list_missing.restype = ctypes.c_char_p
    missing = list_missing().decode().split()
    count = len((library.parents[1] / "onnxruntime_api/OrtApi.inc").read_text().split())
    introduction = (
        f"[The stand-in](../onnxruntime-library.md) implements {count - len(missing)} of the {count} entries of"
        " `OrtApi` in the headers that it is built with. Each of the others returns `ORT_NOT_IMPLEMENTED` with its"
        " name or, if it returns no status, zero. So do all later entries, and those of `OrtCompileApi` and"
        " `OrtInteropApi`. `make reference` writes this page."
    )
    paragraphs = [textwrap.fill(text, 120) for text in (introduction, ", ".join(f"`{name}`" for name in missing))]
    return "\n\n".join(["# What ONNX Runtime's C library has, and the stand-in lacks", *paragraphs]) + "\n"


if __name__ == "__main__":
    for file, content in (pages() | {"onnxruntime.md": onnxruntime_page()}).items():
        (ROOT / "docs/reference" / file).write_text(content)
