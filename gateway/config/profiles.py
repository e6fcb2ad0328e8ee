"""The hardware profiles that ship in the package."""

from functools import cache
from importlib.resources import files

import yaml
from pydantic import Field, JsonValue

from gateway.config.traits import Traits
from gateway.errors import ConfigError
from gateway.validation import Options, suggest


class Launch(Options):
    model: str
    vllm: str | None = None  # unknown for an image that is named by its date
    image: str | None = None
    docker: tuple[str, ...] = ("--gpus=all", "--ipc=host")
    first: str | None = None  # a shell command that must come before vLLM
    port: int = 8000
    env: dict[str, str] = Field(default_factory=dict)
    flags: dict[str, JsonValue]  # true is a flag with no value
    cautions: tuple[str, ...] = ()


class Profile(Options):
    hardware: str
    backend: Traits
    launch: Launch


@cache
def profiles() -> dict[str, Profile]:
    table = yaml.safe_load(files("gateway.config").joinpath("profiles.yaml").read_bytes())
    return {name: Profile.model_validate(keys) for name, keys in table.items()}


def profile_named(name: str) -> Profile:
    if name not in profiles():
        raise ConfigError(f"unknown profile {name!r}; {suggest(name, list(profiles()))}")
    return profiles()[name]
