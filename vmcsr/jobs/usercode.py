"""Call the function that a job names under `python`."""

import ast
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.job import Source


def call_source(table: str, source: Source, *arguments: Any) -> Any:
    """Run the text that the job holds, so that a run folder opens even after the file has moved."""
    module = types.ModuleType(f"vmcsr_job_{table}")
    module.__file__ = source.path
    sys.modules[module.__name__] = module  # dataclasses, and so flax, look their module up
    if (folder := str(Path(source.path).parent)) not in sys.path:
        sys.path.append(folder)  # the file may import its neighbours
    try:
        exec(compile(source.text, source.path, "exec"), vars(module))
        function = getattr(module, source.function, None)
        if callable(function):
            return function(*arguments)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source.path]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{table}.python: {source.path}{line}: {type(error).__name__}: {error}") from error
    raise InputError(f"{table}.python: {source.path} defines no function {source.function}")


def same_code(first: Source, second: Source) -> bool:
    """Whether the two differ in no more than comments, layout and the file's name."""
    trees = [ast.dump(ast.parse(source.text)) for source in (first, second)]
    return first.function == second.function and trees[0] == trees[1]
