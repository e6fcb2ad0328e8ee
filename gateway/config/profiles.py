"""The hardware profiles that ship in the package."""

from functools import cache
from importlib.resources import files

import yaml
from pydantic import Field, JsonValue

from gateway.config.capabilities import PartialCapabilities
from gateway.core.errors import ConfigError
from gateway.core.validation import StrictModel, suggest


class LaunchSpec(StrictModel):
    """How to start vLLM: its model, release, image and flags."""

    model: str
    vllm: str | None = None  # unknown for an image that is named by its date
    image: str | None = None
    docker: tuple[str, ...] = ("--gpus=all", "--ipc=host")
    first: str | None = None  # a shell command that must come before vLLM
    port: int = 8000
    env: dict[str, str] = Field(default_factory=dict)
    flags: dict[str, JsonValue]  # true is a flag with no value
    recommended: dict[str, JsonValue] = Field(default_factory=dict)  # these replace those flags
    cautions: tuple[str, ...] = ()


class Profile(StrictModel):
    """The published way to run a model on some hardware, and the capabilities that result."""

    hardware: str
    backend: PartialCapabilities
    launch: LaunchSpec


@cache
def profiles() -> dict[str, Profile]:
    """Return the packaged profiles by name."""
    table = yaml.safe_load(files("gateway.config").joinpath("profiles.yaml").read_bytes())
    return {name: Profile.model_validate(keys) for name, keys in table.items()}


def profile_named(name: str) -> Profile:
    """Return a profile, or raise ConfigError with the closest name."""
    if name not in profiles():
        raise ConfigError(f"unknown profile {name!r}; {suggest(name, list(profiles()))}")
    return profiles()[name]
