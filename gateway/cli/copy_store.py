"""The command `copy-store`."""

from functools import partial
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import Progress

from gateway.cli.terminal import printable
from gateway.config.fields import require_extra
from gateway.config.settings import StoreSettings
from gateway.core.errors import ConfigError, GatewayError
from gateway.core.s3_urls import split_url
from gateway.storage.bucket.copying import StoreCopy
from gateway.storage.bucket.store import BucketStore
from gateway.storage.filesystem import FilesystemStore
from gateway.storage.store import folder_of
from gateway.storage.types import KINDS


def run(places: list[str], settings: StoreSettings) -> None:
    """Copy a folder to a bucket. `places` may name the bucket, or both, in place of `settings`."""
    folder, url = _choose(places, settings)
    source, console = FilesystemStore(folder), Console(stderr=True)
    try:
        if not (owners := source.owners()):
            raise ConfigError(f"{folder} holds no store; name the folder that store.dir was set to")
        total = sum(len(source.ids(owner, kind)) for owner in owners for kind in KINDS)
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be read: {error.strerror}") from None
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        advance = partial(progress.advance, progress.add_task("Copying", total=total))
        try:
            report = StoreCopy(source, BucketStore(url, folder, 0), advance).run()
        except GatewayError as error:
            raise GatewayError(f"{error} Run this again to go on.") from None
    counts = report.counts
    typer.echo(
        f"Copied {counts['copied']} of {total} entries to {url}. Already there: "
        f"{counts['present']}. Expired or deleted: {counts['expired']}."
    )
    if report.faults:
        raise GatewayError("\n".join(f"not copied: {printable(each)}" for each in report.faults))


def _choose(places: list[str], settings: StoreSettings) -> tuple[Path, str]:
    *folders, url = places or [settings.url or ""]
    if len(folders) > 1 or not url:
        raise ConfigError(
            "say what to copy: FOLDER s3://bucket/prefix, or a --config with store.url"
        )
    try:
        split_url(url)
        require_extra("obstore", "s3")
    except ValueError as error:
        raise ConfigError(f"the bucket: {error}") from None
    return Path(folders[0]) if folders else folder_of(settings), url
