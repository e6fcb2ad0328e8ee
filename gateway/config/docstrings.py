"""Read the string under each field of a model, for the OpenAPI document and the config reference.

Pydantic's own option for this would read the source at every start-up.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from gateway.core.validation import StrictModel


@cache
def field_docstrings(model: type) -> dict[str, str]:
    """Return the docstring of each field that `model` has from a `StrictModel`, inherited too."""
    found = {}
    for owner in reversed(model.__mro__):
        if not issubclass(owner, StrictModel):
            continue
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found
