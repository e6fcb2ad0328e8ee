"""Open S3 buckets with the usual AWS_* variables, and word their failures with no secret in them.

obstore is in the `s3` extra, so it is imported only when a bucket is opened.
"""

import os
import re
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Store

_CODE, _STATUS = re.compile(r"<Code>(\w{1,64})</Code>"), re.compile(r"status code: (\d{3})")
_ENDPOINTS = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
_KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
_ROLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_CHECK_KEYS = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_ADVICE = {
    "NoSuchBucket": "create the bucket, or correct its name",
    "InvalidAccessKeyId": _CHECK_KEYS,
    "SignatureDoesNotMatch": _CHECK_KEYS,
    "ExpiredToken": "renew AWS_SESSION_TOKEN",
    "AccessDenied": "check the credentials and the bucket's policy",
    "AuthorizationHeaderMalformed": "check AWS_REGION",
    "RequestTimeTooSkewed": "set the gateway's clock",
}


class S3SetupError(Exception):
    """The AWS_* variables cannot be used. The message names one, and never gives its value."""


@dataclass(frozen=True)
class RetryPolicy:
    """How long a client waits, and how often it tries again."""

    silence_s: float = 5  # between a reply's bytes; sending the request counts as silence
    retries: int = 3
    retry_s: float = 2  # from a request's start, after which it is not tried again


def open_bucket(bucket: str, prefix: str = "", policy: RetryPolicy | None = None) -> "S3Store":
    """Return a client for the keys under `prefix`, or raise S3SetupError.

    It sends nothing yet, but reads the system's certificates, so call it off the event loop.
    """
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    policy = policy or RetryPolicy()
    _clean_environment()
    _check_credentials()
    options: ClientConfig = {
        "allow_http": _endpoint_scheme() == "http",
        "connect_timeout": timedelta(seconds=3),
        "read_timeout": timedelta(seconds=policy.silence_s),
        "timeout": timedelta(days=1),  # the default, 30 s, would cut a long download
    }
    try:
        if bundle := os.environ.get("AWS_CA_BUNDLE"):
            options["root_certificate"] = Path(bundle).read_bytes()
        return S3Store(
            bucket,
            prefix=prefix or None,
            client_options=options,
            retry_config={
                "max_retries": policy.retries,
                "retry_timeout": timedelta(seconds=policy.retry_s),
            },
        )
    except (OSError, ValueError):
        raise S3SetupError("AWS_CA_BUNDLE names no readable PEM file") from None
    except BaseError:
        raise S3SetupError("an AWS_* variable has a value that cannot be used") from None


def client_errors() -> tuple[type[Exception], ...]:
    """Return what opening a bucket or a request to it may raise, for an `except`."""
    from obstore.exceptions import BaseError

    return BaseError, FileNotFoundError, S3SetupError


def is_missing_key(error: Exception) -> bool:
    """Return whether a GET failed only because the bucket has no such key.

    A missing bucket and a wrong endpoint are 404s too. A HEAD's has no body to tell them apart.
    """
    return isinstance(error, FileNotFoundError) and "<Code>NoSuchKey</Code>" in str(error)


def failure_reason(error: Exception) -> str:
    """Return why a request failed, as a clause that may be logged and shown to a client.

    The error's own text has the endpoint and S3's reply, which can quote the key id and token.
    """
    text = str(error)
    if isinstance(error, S3SetupError):
        return text
    if code := _CODE.search(text):
        advice = _ADVICE.get(code[1])
        return f"S3 answered {code[1]}" + (f"; {advice}" if advice else "")
    if "/latest/api/token" in text:
        return "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if "BareRedirect" in text:
        return "the bucket is in another region; set AWS_REGION"
    if status := _STATUS.search(text):
        return f"S3 answered {status[1]}"
    if "InvalidCertificate" in text:
        return "its certificate is not trusted; set AWS_CA_BUNDLE"
    return "S3 did not answer in time" if "TimedOut" in text else "the connection to S3 failed"


def _clean_environment() -> None:
    """Drop empty AWS_* variables, and trim the rest. obstore reads them itself, as they are.

    Compose files leave empty ones, and a secret that was made from a file ends in a newline.
    """
    for name, value in list(os.environ.items()):
        if name.startswith("AWS_") and not value.strip():
            os.environ.pop(name, None)
        elif name.startswith("AWS_") and value != value.strip():
            os.environ[name] = value.strip()


def _check_credentials() -> None:
    """Raise S3SetupError where obstore would crash, or ask the metadata service by mistake."""
    given = [name for name in _KEYS if name in os.environ]
    if len(given) == 1:
        raise S3SetupError(f"only {given[0]} is set; set both {' and '.join(_KEYS)}")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION":
        if not re.fullmatch(r"[!-~]*", os.environ.get(name, "")):
            raise S3SetupError(f"{name} has a space or a character that is not ASCII")
    if given or any(name in os.environ for name in _ROLES):
        return
    if "AWS_PROFILE" in os.environ:
        raise S3SetupError(
            "AWS_PROFILE is not read; set the variables that "
            "`aws configure export-credentials --format env` prints"
        )
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise S3SetupError(f"there are no credentials; set {' and '.join(_KEYS)}")


def _endpoint_scheme() -> str:
    """Return the endpoint's scheme, or raise S3SetupError, since obstore crashes on a bad URL."""
    name = next((name for name in _ENDPOINTS if name in os.environ), None)
    if name is None:
        return "https"
    try:
        url = urlsplit(value := os.environ[name])
        valid = url.hostname and url.port != 0 and re.fullmatch(r"[\w.:/\[\]%~-]+", value, re.A)
    except ValueError:
        valid = False
    if not valid or url.scheme not in ("http", "https"):
        raise S3SetupError(f"{name} must be a URL such as http://minio:9000")
    return url.scheme
