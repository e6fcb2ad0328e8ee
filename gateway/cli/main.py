"""Commands and flags. Each command imports what it needs when it runs, to keep start-up quick.

The commands' docstrings are their help, which scripts/make_references.py copies to docs/.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from gateway import __version__
from gateway.core.errors import ConfigError, GatewayError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Backends = Annotated[
    list[str] | None,
    Option(metavar="URL", help="The URL of vLLM, llama.cpp, Ollama or SGLang. Repeatable."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="A YAML config file.")]
Fps = Annotated[float | None, Option(help="Video frames a second.")]
MaxFrames = Annotated[int | None, Option(help="The most frames from a video.")]
Prune = Annotated[bool | None, Option("--prune/--no-prune", help="Drop still frames.")]
Scan = Annotated[
    Literal["auto", "sparse", "full"] | None, Option(help="How much of a long video is examined.")
]
Soundtrack = Annotated[
    bool | None, Option("--soundtrack/--no-soundtrack", help="Send a video's sound.")
]
Start = Annotated[float | None, Option(help="Where the clip starts, in seconds.")]
End = Annotated[float | None, Option(help="Where the clip ends, in seconds.")]
PagesOption = Annotated[str | None, Option(help="A document's pages, such as 1-4,9.")]
DEFAULT_URL = "http://127.0.0.1:8080"
GatewayUrl = Annotated[str, Option(envvar="OMNI_GATEWAY_URL", help="The gateway's address.")]
ModelOption = Annotated[str | None, Option(help="Needed only if there are several.")]
Think = Annotated[bool | None, Option("--think/--no-think", help="Switch thinking.")]
MaxTokens = Annotated[int | None, Option(help="The most tokens to generate.")]
Search = Annotated[
    bool | None, Option("--search/--no-search", help="Let the model look closer in a video.")
]
ApiKey = Annotated[
    str | None, Option(envvar="OMNI_GATEWAY_API_KEY", help="Sent as a bearer token.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"omni-gateway {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible front door for video, audio and images on vLLM."""


@app.command()
def serve(
    backend: Backends = None,
    config: Config = None,
    local: Annotated[bool, Option("--local", help="Serve the built-in CPU model.")] = False,
    local_model: Annotated[
        str | None, Option(metavar="NAME", help="Another SmolVLM2 model or folder.")
    ] = None,
    local_speech_model: Annotated[
        str | None, Option(metavar="NAME", help="Another Whisper model or folder.")
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1", help="Where to listen.")] = None,
    port: Annotated[int | None, Option(show_default="8080", help="0 picks a free one.")] = None,
    workers: Annotated[int | None, Option(show_default="1", help="Server processes.")] = None,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Listen beyond loopback with no API key.")
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name to answer to when there is no key. Repeatable."),
    ] = None,
) -> None:
    """Run the gateway.

    omni-gateway serve --backend http://gpu:8000/v1

    omni-gateway serve --config fleet.yaml

    omni-gateway serve --local
    """
    from gateway.cli.serve import run
    from gateway.config.load import load_settings

    server = _given(host=host, port=port, workers=workers, allowed_hosts=allowed_host or None)
    overrides = {"server": server | _given(allow_anonymous=allow_anonymous or None)}
    if (models := _given(model=local_model, speech_model=local_speech_model)) or local:
        overrides["local"] = models
    load = partial(
        load_settings, config, os.environ, backend_urls=backend or (), overrides=overrides
    )
    with _exit_on_error():
        run(config, load)


@app.command()
def key(
    name: Annotated[str, Argument(help="Whose it is, as logs and metrics will say.")],
    replaces: Annotated[
        list[str] | None,
        Option(
            metavar="KEY",
            help="An earlier key to take over: itself, its hash, its name, or - to read it from "
            "standard input. Repeatable.",
        ),
    ] = None,
) -> None:
    """Make an API key. It goes to standard output, and its config entry to standard error.

    omni-gateway key alice

    omni-gateway key alice --replaces "$OLD_KEY"
    """
    from gateway.cli.key import run

    with _exit_on_error():
        run(name, replaces or ())


@app.command()
def ask(
    words: Annotated[
        list[str],
        Argument(metavar='[FILE]... "QUESTION"', help="Files or URLs, then the question."),
    ],
    url: GatewayUrl = DEFAULT_URL,
    model: ModelOption = None,
    think: Think = None,
    max_tokens: MaxTokens = None,
    fps: Fps = None,
    max_frames: MaxFrames = None,
    prune: Prune = None,
    scan: Scan = None,
    search: Search = None,
    soundtrack: Soundtrack = None,
    start: Start = None,
    end: End = None,
    pages: PagesOption = None,
    api_key: ApiKey = None,
) -> None:
    """Ask a running gateway about some files.

    omni-gateway ask clip.mov "What happens?"

    omni-gateway ask door.mp4 --search "When does the parcel arrive?"
    """
    from gateway.cli.ask import run

    sampling = _given(fps=fps, max_frames=max_frames, prune=prune, scan=scan)
    options = _gateway_options(start, end, pages, soundtrack=soundtrack, search=search, **sampling)
    fields = _given(model=model, enable_thinking=think, max_tokens=max_tokens, gateway=options)
    with _exit_on_error():
        run(url, words[:-1], words[-1], fields, api_key)


@app.command()
def batch(
    folder: Annotated[Path, Argument(help="Its subfolders are included.")],
    question: Annotated[str, Argument(help="What to ask about each file.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            show_default="FOLDER.answers.jsonl",
            help="A .jsonl or .csv file.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an output that this command did not write.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Ask again about files that were refused.")
    ] = False,
    url: GatewayUrl = DEFAULT_URL,
    model: ModelOption = None,
    think: Think = None,
    max_tokens: MaxTokens = None,
    fps: Fps = None,
    max_frames: MaxFrames = None,
    prune: Prune = None,
    scan: Scan = None,
    search: Search = None,
    soundtrack: Soundtrack = None,
    start: Start = None,
    end: End = None,
    pages: PagesOption = None,
    api_key: ApiKey = None,
) -> None:
    """Ask a running gateway about every file in a folder, and write a row for each.

    Run it again to go on after an interruption, or to add new files. Exits with 1 if any file has
    no answer.

    omni-gateway batch photos "What is in this picture?" -o answers.csv
    """
    from gateway.cli.batch.command import BatchCommand

    sampling = _given(fps=fps, max_frames=max_frames, prune=prune, scan=scan)
    options = _gateway_options(start, end, pages, soundtrack=soundtrack, search=search, **sampling)
    fields = _given(model=model, enable_thinking=think, max_tokens=max_tokens, gateway=options)
    command = BatchCommand(folder, question, fields, url, api_key, output, overwrite, retry_failed)
    with _exit_on_error():
        status = command.run()
    raise typer.Exit(status)


@app.command()
def inspect(
    file: Annotated[Path, Argument(help="A video, recording, image, document or text file.")],
    sheet: Annotated[
        Path | None, Option(metavar="PNG", help="Write a contact sheet of kept and dropped frames.")
    ] = None,
    profile: Annotated[str | None, Option(help="Fit to this hardware, such as b200.")] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use this config's media keys and first backend.")
    ] = None,
    fps: Fps = None,
    max_frames: MaxFrames = None,
    prune: Prune = None,
    scan: Scan = None,
    soundtrack: Soundtrack = None,
    start: Start = None,
    end: End = None,
    pages: PagesOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Show what the model would get from a file, and its tokens. Needs no backend.

    omni-gateway inspect talk.mp4 --sheet frames.png

    omni-gateway inspect report.pdf --profile dgx-spark
    """
    from gateway.cli.inspect import run
    from gateway.config.load import load_settings

    sampling = _given(fps=fps, max_frames=max_frames, prune=prune, scan=scan)
    options = _gateway_options(start, end, pages, soundtrack=soundtrack, **sampling)
    with _exit_on_error():
        # A file may hold media keys alone, and the built-in model stands in for its backends.
        overrides: dict[str, dict[str, object]] = {"local": {}, "server": {"workers": 1}}
        settings = load_settings(config, os.environ, overrides=overrides) if config else None
        run(file, options, settings, profile, sheet, as_json=as_json)


@app.command()
def recipe(
    profile: Annotated[str | None, Argument(help="Leave it out to list the profiles.")] = None,
    published: Annotated[
        bool, Option("--published", help="The published settings, with nothing added or removed.")
    ] = False,
    docker: Annotated[
        bool | None,
        Option("--docker/--no-docker", help="The default is Docker, if an image was published."),
    ] = None,
    vllm_version: Annotated[
        str | None, Option(metavar="VERSION", help="The vLLM release that you will run.")
    ] = None,
    model: Annotated[str | None, Option(help="Another checkpoint, or its folder.")] = None,
    only: Annotated[
        Literal["command", "config"] | None, Option(help="Print just this part.")
    ] = None,
) -> None:
    """Print the command that starts vLLM on some hardware, and its config entry.

    omni-gateway recipe dgx-spark

    omni-gateway recipe b200 --only config > fleet.yaml
    """
    from gateway.cli.recipe import list_profiles, run

    with _exit_on_error():
        if profile is None:
            list_profiles()
        else:
            run(profile, only, vllm_version, model, published=published, docker=docker)


@app.command()
def doctor(
    backend: Backends = None,
    config: Config = None,
    name: Annotated[
        list[str] | None, Option(help="Check only the backend with this name. Repeatable.")
    ] = None,
    model: Annotated[
        str | None, Option(help="The one to check of a server's models, as on Ollama.")
    ] = None,
    needle: Annotated[
        bool, Option("--needle", help="Find the longest context that retrieves. This is slow.")
    ] = False,
    max_context: Annotated[
        int | None, Option(min=1024, metavar="TOKENS", help="The longest that --needle tries.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check each backend, and print the fix for each fault. Exits with 1 if there is one.

    omni-gateway doctor --backend http://gpu:8000/v1

    omni-gateway doctor --config fleet.yaml --name spark --needle
    """
    from gateway.cli.doctor import run
    from gateway.config.load import load_settings

    with _exit_on_error():
        if not (backend or config):
            raise ConfigError("say what to check: --backend http://gpu:8000/v1, or --config FILE")
        settings = load_settings(config, os.environ, backend_urls=backend or ())
        passed = run(settings, name or (), model, max_context, needle=needle, as_json=as_json)
    raise typer.Exit(0 if passed else 1)


@app.command()
def copy_store(
    places: Annotated[
        list[str] | None,
        Argument(metavar="[FOLDER] [URL]", help="By default, store.dir and store.url."),
    ] = None,
    config: Config = None,
) -> None:
    """Copy a store from its folder into a bucket. If it is interrupted, run it again.

    omni-gateway copy-store /srv/store s3://bucket/prefix

    omni-gateway copy-store --config fleet.yaml
    """
    from gateway.cli.copy_store import run
    from gateway.config.load import load_settings
    from gateway.config.settings import StoreSettings

    with _exit_on_error():
        run(places or [], load_settings(config, os.environ).store if config else StoreSettings())


@app.command()
def demo() -> None:
    """Start the built-in CPU model and ask it about a sample video."""
    from gateway.cli.demo import run

    with _exit_on_error():
        run()


def _gateway_options(
    start_s: float | None, end_s: float | None, pages: str | None, **video: object
) -> dict[str, object]:
    """Build a request's `gateway` field from the media flags."""
    clip = _given(start_s=start_s, end_s=end_s)
    return {"video": clip | _given(**video), "audio": clip, "document": _given(pages=pages)}


def _given(**values: object) -> dict[str, object]:
    """Return the values that are not None."""
    return {name: value for name, value in values.items() if value is not None}


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Print an expected error with no traceback, and exit with 2 for a config error, else 1."""
    try:
        yield
    except (ConfigError, GatewayError) as error:
        for line in str(error).splitlines():
            typer.echo(f"error: {line}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None
