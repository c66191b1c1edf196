"""The function that a job names under `python`."""

import sys
import traceback
import types
from pathlib import Path
from typing import Any, NamedTuple

from vmcsr.errors import InputError


class UserCode(NamedTuple):
    """A function in a Python file of the user's, together with the text of that file."""

    path: str  # of the file
    function: str  # the name of the function in it
    text: str  # This is what runs, so that a run folder opens even after the file has moved.

    def call(self, table: str, *arguments: object) -> Any:
        """Run the file's text as a new module, call the function with `arguments`, and return what it returns.

        `table` is the table of the job file that names the function, such as "system". An exception in the user's code
        becomes an InputError that names the table, the file and the line.
        """
        module = types.ModuleType(f"vmcsr_job_{table}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module  # dataclasses, and so flax, look their module up
        folder = str(Path(self.path).parent)
        if folder not in sys.path:
            sys.path.append(folder)  # the file may import its neighbours
        try:
            exec(compile(self.text, self.path, "exec"), vars(module))
            function = getattr(module, self.function, None)
            if callable(function):
                return function(*arguments)
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path]
            line = f", line {frames[-1].lineno}" if frames else ""
            raise InputError(f"{table}.python: {self.path}{line}: {type(error).__name__}: {error}") from error
        raise InputError(f"{table}.python: {self.path} defines no function {self.function}")
