"""Turn a YAML file, the environment and command-line flags into settings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from gateway.config.auth import KeySettings
from gateway.config.settings import Settings
from gateway.core.errors import ConfigError
from gateway.core.validation import Location, path_of, problems

KEYS_VARIABLE = "OMNI_GATEWAY_KEYS"
_REFERENCE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}|\$\{")


def load_settings(
    file: Path | None,
    environ: Mapping[str, str],
    *,
    backend_urls: Sequence[str] = (),
    overrides: Mapping[str, Mapping[str, object]] | None = None,
) -> Settings:
    """Read and validate the settings, or raise ConfigError with a line for each mistake.

    `backend_urls` add to the file's backends. `overrides` replace keys, section by section.
    """
    document = _expand(_read(file), environ, ()) if file else {}
    backends = document.setdefault("backends", [])
    if isinstance(backends, list):
        backends += ({"url": url} for url in backend_urls)
    if isinstance(document.setdefault("keys", []), list):
        document["keys"] += _keys_in(environ.get(KEYS_VARIABLE, ""))
    for section, keys in (overrides or {}).items():
        if isinstance(document.setdefault(section, {}), dict):
            document[section].update(keys)
    try:
        return Settings.model_validate(document)
    except ValidationError as error:
        found = problems(error, Settings)
        lines = (f"{path_of(at)}: {why}" if at else why for at, why in found)
        raise ConfigError("\n".join(lines)) from None


def _keys_in(text: str) -> list[dict[str, str]]:
    """Parse the NAME=KEY entries of the keys variable into entries of `keys`."""
    keys = []
    for number, entry in enumerate(text.replace(",", " ").split(), 1):
        name, _, key = entry.partition("=")
        try:
            # A bare key that ends in "==" must not pass for a name, which goes in logs.
            KeySettings(name=name, key=key if key.strip("=") else "")
        except ValidationError:
            raise ConfigError(
                f"{KEYS_VARIABLE}: entry {number} is not NAME=KEY; write it like alice=KEY,bob=KEY"
            ) from None
        keys.append({"name": name, "key": key})
    return keys


def _read(file: Path) -> dict[str, Any]:
    try:
        # Bytes, so that PyYAML honours a UTF-8 or UTF-16 byte order mark.
        data = file.read_bytes()
        _refuse_repeats(yaml.compose(data, yaml.SafeLoader))
        document = yaml.safe_load(data)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ConfigError(f"{file}, line {line}: {error.problem}; {_syntax_fix(data)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{file} cannot be read as settings: {error}") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{file} should be a mapping of keys, starting with 'backends:'")
    return document or {}


def _syntax_fix(data: bytes) -> str:
    if b"```" in data:
        return "remove the ``` lines around the settings"
    if "\N{NO-BREAK SPACE}".encode() in data:
        return "the file has non-breaking spaces, as pasted text can; type them again as spaces"
    return "indent with spaces, and put quotes around a value with ': ' or, inside braces, '${'"


def _refuse_repeats(node: yaml.Node | None) -> None:
    """Raise ConfigError for a repeated key, of which PyYAML would silently keep the last."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise ConfigError(
                    f"line {key.start_mark.line + 1}: {key.value!r} is written twice; keep one, "
                    "or start the next list item with '- '"
                )
            seen.add(str(key.value))
            _refuse_repeats(value)


def _expand(value: Any, environ: Mapping[str, str], at: Location) -> Any:
    """Fill in ${NAME} and drop empty keys, after parsing, so a secret is never read as YAML."""
    if isinstance(value, dict):
        # Unset would mean no limit, which is not what commenting out a key's last model means.
        if at[:1] == ("keys",) and (empty := [k for k, v in value.items() if v is None]):
            raise ConfigError(
                f"{path_of((*at, str(empty[0])))}: it has no value; give it one, or remove the line"
            )
        # A key with nothing after it, such as a section whose lines are commented out, is unset.
        return {k: _expand(v, environ, (*at, k)) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_expand(item, environ, (*at, index)) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if match[0] == "$$":
            return "$"
        if name is None:
            raise ConfigError(f"{path_of(at)}: write ${{NAME}}, or $${{ for a literal ${{")
        if not environ.get(name) and default is None:
            raise ConfigError(
                f"{path_of(at)}: the environment variable {name} is not set; export it, "
                f"or write ${{{name}:-default}}"
            )
        return environ.get(name) or default

    return _REFERENCE.sub(fill, value)
