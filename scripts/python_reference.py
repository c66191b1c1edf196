"""Rewrite docs/reference.md from the signatures and docstrings of the public names: python scripts/python_reference.py

Signatures are copied from the source as they are written. `inspect.signature` would give the evaluated annotations and
defaults, whose text differs between the versions of Python and of the libraries, and may hold memory addresses.
"""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

PAGE = Path(__file__).resolve().parent.parent / "docs/reference.md"
WIDTH = 120

INTRODUCTION = """\
# Reference of the Python interface

This page lists the public functions and classes with their arguments. For examples, see
[The Python interface](api.md), [Moving from NetKet](netket.md) and [Models](models.md). The [glossary](glossary.md)
explains the terms.

`python scripts/python_reference.py` writes this page from the docstrings. To change the text, edit the docstring."""

# The page has every name in the `__all__` of these packages.
PACKAGES = ("vmcsr", "vmcsr.vmc", "vmcsr.netket", "vmcsr.models")

# Public functions return these classes, which none of those packages exports.
RETURNED = ("vmcsr.diagnostics:AnsatzReport", "vmcsr.diagnostics:Finding", "vmcsr.optim.verdict:Evidence")

# The methods and properties that are meant for users. The others serve the rest of the package, or are NetKet's.
MEMBERS = {
    "GeometricTensor": "solve force to_dense diagonal log_psi mode layout",
    "NaturalGradient": "init update",
    "MetropolisChains": "start",
    "Report": "energy",
    "RunState": "start parameters with_parameters",
    "Settings": "choose",
    "VMC_SR": "run restore energy mode use_ntk on_the_fly chunk_size_bwd",
    "TDVP": "run t infidelity trusted_until generator step_count",
    "MCState": "samples sample local_estimators local_samples sample_locally local_values "
    "expect expect_and_grad expect_and_forces fork n_samples n_samples_per_rank n_chains power",
    "Ratios": "max_sites prepare cache propose commit",
    "Symmetry": "of characters images arguments",
    "AnsatzReport": "ok faulty_leaves plot",
    "Evidence": "v_score",
}

# Users get these classes from a function or a class method, so the page leaves their constructors out.
NOT_CONSTRUCTED = {
    "AnsatzReport",
    "Evidence",
    "Finding",
    "GeometricTensor",
    "MetropolisChains",
    "Report",
    "RunState",
    "Settings",
    "SolveInfo",
}

Definition = ast.FunctionDef | ast.ClassDef

# In a docstring, "name: text" or "name, other: text" describes arguments or attributes.
ENTRY = re.compile(r"(\*{0,2}\w+(?:, \w+)*): (.*)", flags=re.DOTALL)


def definitions_in(scope: ast.Module | ast.ClassDef) -> dict[str, Definition]:
    """Return the functions and classes that `scope` defines, by name. For a property, that is its getter."""
    return {node.name: node for node in reversed(scope.body) if isinstance(node, Definition)}


def default_text(default: ast.expr, module: ModuleType) -> str:
    """Return the text of a `default`, with the value in place of a private constant of `module` or a `field(...)`."""
    if isinstance(default, ast.Name) and default.id.startswith("_"):
        return repr(getattr(module, default.id))
    if isinstance(default, ast.Call):
        for keyword in default.keywords:
            if keyword.arg == "default":
                return ast.unparse(keyword.value)
            if keyword.arg == "default_factory":
                return f"{ast.unparse(keyword.value)}()"
    return ast.unparse(default)


def annotation_text(annotation: ast.expr) -> str:
    """Return the text of an `annotation`, without the quotes of a forward reference."""
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        return annotation.value
    return ast.unparse(annotation)


def parameter_text(name: str, annotation: ast.expr | None, default: ast.expr | None, module: ModuleType) -> str:
    """Return "name: annotation = default", without the parts that the parameter lacks."""
    text = name
    if annotation is not None:
        text += f": {annotation_text(annotation)}"
    if default is not None:
        text += f" = {default_text(default, module)}"
    return text


def function_parameters(function: ast.FunctionDef, module: ModuleType) -> list[str]:
    """Return the text of each parameter of a `function` in `module`, except for `self` and `cls`."""
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    texts = [
        parameter_text(argument.arg, argument.annotation, default, module)
        for argument, default in zip(positional, defaults, strict=True)
        if argument.arg not in ("self", "cls")
    ]
    if arguments.vararg:
        texts.append(parameter_text(f"*{arguments.vararg.arg}", arguments.vararg.annotation, None, module))
    elif arguments.kwonlyargs:
        texts.append("*")
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        texts.append(parameter_text(argument.arg, argument.annotation, default, module))
    if arguments.kwarg:
        texts.append(parameter_text(f"**{arguments.kwarg.arg}", arguments.kwarg.annotation, None, module))
    return texts


def constructor_parameters(kind: ast.ClassDef, module: ModuleType) -> list[str]:
    """Return the text of each parameter of the `__init__` of a class, or else of each of its dataclass fields."""
    constructor = definitions_in(kind).get("__init__")
    if isinstance(constructor, ast.FunctionDef):
        return function_parameters(constructor, module)
    positional: list[str] = []
    by_keyword: list[str] = []
    for field in kind.body:
        if isinstance(field, ast.AnnAssign):
            group = by_keyword if "kw_only=True" in ast.unparse(field) else positional
            group.append(parameter_text(ast.unparse(field.target), field.annotation, field.value, module))
    return [*positional, "*", *by_keyword] if by_keyword else positional


def signature_block(name: str, parameters: list[str], returns: ast.expr | None) -> str:
    """Return a signature as an indented code block. A fenced block would be run by tests/manual/check_pages.py."""
    ending = ")" if returns is None else f") -> {annotation_text(returns)}"
    one_line = f"    {name}({', '.join(parameters)}{ending}"
    if len(one_line) <= WIDTH:
        return one_line
    return "\n".join([f"    {name}(", *(f"        {parameter}," for parameter in parameters), f"    {ending}"])


def bullet(names: str, description: str) -> str:
    """Return the item of a Markdown list that gives the `description` of some `names`, separated by commas."""
    label = ", ".join(f"`{name}`" for name in names.split(", "))
    text = f"- {label}: {' '.join(description.split())}"
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def markdown_of(paragraph: str) -> str:
    """Return one `paragraph` of a docstring as Markdown. A section such as "Args:" gets a bold title and a list."""
    first_line, _, rest = paragraph.partition("\n")
    if re.fullmatch(r"\w+:", first_line):
        return f"**{first_line}**\n\n{markdown_of(textwrap.dedent(rest))}"
    # An entry goes on over the indented lines that follow it.
    entries = [ENTRY.fullmatch(text) for text in re.split(r"\n(?=\S)", paragraph)]
    if all(entries):
        return "\n".join(bullet(entry[1], entry[2]) for entry in entries if entry)
    return paragraph


def description_of(name: str, definition: Definition, module: ModuleType) -> list[str]:
    """Return the paragraphs on a `definition` in `module`: its signature under `name`, and its docstring."""
    docstring = ast.get_docstring(definition)
    if not docstring:
        raise ValueError(f"{name} in {module.__name__} is public, so it needs a docstring.")
    paragraphs = [markdown_of(paragraph) for paragraph in docstring.split("\n\n")]

    if isinstance(definition, ast.ClassDef):
        parameters = constructor_parameters(definition, module)
        if name in NOT_CONSTRUCTED or not parameters:
            return paragraphs
        return [signature_block(name, parameters, None), *paragraphs]
    if "property" in map(ast.unparse, definition.decorator_list):
        return [f"    {parameter_text(name, definition.returns, None, module)}", *paragraphs]
    return [signature_block(name, function_parameters(definition, module), definition.returns), *paragraphs]


def entry_for(title: str, public: object) -> list[str]:
    """Return the paragraphs on a `public` function or class and on its `MEMBERS`, under the heading `title`."""
    name = title.rpartition(".")[2]
    module = inspect.getmodule(public)
    assert module is not None
    definition = definitions_in(ast.parse(inspect.getsource(module)))[name]
    paragraphs = [f"### `{title}`", *description_of(name, definition, module)]
    if isinstance(definition, ast.ClassDef):
        members = definitions_in(definition)
        for member in MEMBERS.get(name, "").split():
            paragraphs += [f"#### `{name}.{member}`", *description_of(member, members[member], module)]
    return paragraphs


def section(heading: str, entries: dict[str, object]) -> list[str]:
    """Return the paragraphs of a section: its `heading`, links to its `entries`, and each entry under its title."""
    links = [f"[`{title.rpartition('.')[2]}`](#{title.replace('.', '').lower()})" for title in entries]
    paragraphs = [f"## {heading}", textwrap.fill(", ".join(links), WIDTH, break_long_words=False)]
    for title, public in entries.items():
        paragraphs += entry_for(title, public)
    return paragraphs


def current() -> str:
    """Return the text that the page should have."""
    paragraphs = [INTRODUCTION]
    for package in PACKAGES:
        module = import_module(package)
        names = sorted(module.__all__, key=str.lower)
        paragraphs += section(f"`{package}`", {f"{package}.{name}": getattr(module, name) for name in names})
    returned = {place.partition(":")[2]: resolve_name(place) for place in RETURNED}
    paragraphs += section("Classes that these functions return", returned)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
