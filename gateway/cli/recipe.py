"""`recipe`: print how to start vLLM on some hardware, and the config entry for it."""

import textwrap
from typing import Literal

import yaml

from gateway.config.profiles import profile_named, profiles
from gateway.config.recipes import config_entry, launch_for, shell_command


def list_profiles() -> None:
    for name, profile in profiles().items():
        print(f"{name:<18}{profile.hardware}")


def run(
    name: str,
    only: Literal["command", "config"] | None,
    vllm: str | None,
    model: str | None,
    *,
    published: bool,
    docker: bool | None,
) -> None:
    profile = profile_named(name)
    launch = launch_for(profile, published=published, vllm=vllm, model=model)
    sections = []
    if only != "config":
        which = "as published" if published else "with what the gateway works best with"
        version = f"vLLM {launch.vllm}" if launch.vllm else "vLLM"
        remarks = _comment(f"{profile.hardware}: {version}, {which}.", *launch.cautions)
        in_docker = launch.image is not None if docker is None else docker
        sections.append(remarks + shell_command(launch, docker=in_docker) + "\n")
    if only != "command":
        entry = {"backends": [config_entry(name, profile, launch)]}
        remarks = _comment("For 'omni-gateway serve --config'. Put the server's address in url.")
        sections.append(remarks + yaml.safe_dump(entry, sort_keys=False))
    print("\n".join(sections), end="")


def _comment(*sentences: str) -> str:
    return "".join(f"# {line}\n" for text in sentences for line in textwrap.wrap(text, 98))
