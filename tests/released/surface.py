"""What programs can rely on: public names with their arguments, the command's flags, and the job keys."""

import argparse
import importlib
import inspect
import json

MODULES = ("vmcsr", "vmcsr.netket", "vmcsr.models", "vmcsr.diagnostics")


def arguments_of(function):
    """[name, kind, default] for each argument. A default that is no plain value is recorded as "optional"."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return json.dumps(value) if isinstance(value, bool | int | float | str | None) else "optional"

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception's
        return []
    return [[parameter.name, parameter.kind.name, default(parameter.default)] for parameter in parameters]


def members_of(kind):
    """The public members that vmcsr itself gives a class."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("vmcsr")]
    names = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    return sorted(name for name in names if not name.startswith("_") or name in ("__call__", "__matmul__"))


def python_names():
    """The arguments of each callable by its dotted name, and None for each attribute."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = arguments_of(value)
            for member in members_of(value) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                found[f"{module.__name__}.{name}.{member}"] = (
                    arguments_of(method) if inspect.isfunction(method) else None
                )
    return found


def flags():
    from vmcsr.cli.arguments import build_parser

    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        name: [flag for action in parser._actions for flag in action.option_strings or [action.dest]]
        for name, parser in commands.choices.items()
    }


def job_keys():
    """The default of each key, by the table, model or kind that has it."""
    from vmcsr.jobs.job import SETTINGS, all_keys
    from vmcsr.models.ansatze import ANSATZE
    from vmcsr.physics.hamiltonians import HAMILTONIANS
    from vmcsr.physics.lattices import Lattice
    from vmcsr.schema import as_json, keys_of

    groups = {"lattice": Lattice, **HAMILTONIANS, **ANSATZE, **SETTINGS}
    defaults = {
        f"{group}.{name}": "required" if key.required else as_json(key.default)
        for group, kind in groups.items()
        for name, key in keys_of(kind).items()
    }
    return defaults | {f"{table}.{name}": None for table in ("system", "ansatz") for name in all_keys()[table]}


def surface():
    return {"python": python_names(), "flags": flags(), "keys": job_keys()}
