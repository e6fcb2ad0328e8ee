"""Typed access to the fields of a multipart form."""

from collections.abc import Collection
from dataclasses import dataclass, field

from gateway.core.errors import InvalidRequestError
from gateway.core.media import Upload
from gateway.formats.repairs import Repair

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass
class Form:
    """A form's text fields and files, in the order that they were sent."""

    entries: list[tuple[str, str | Upload]] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)  # made to the text as it was read

    def texts(self, name: str) -> list[str]:
        """Return every text value of a field."""
        return [value for key, value in self.entries if key == name and isinstance(value, str)]

    def text(self, name: str) -> str | None:
        """Return a field's text, or None. A repeated field is refused."""
        values = self.texts(name)
        if len(values) > 1:
            raise InvalidRequestError(f"{name} is given {len(values)} times; keep one.", name)
        return values[0] if values else None

    def switch(self, name: str) -> bool | None:
        """Return a boolean field, or None if it is absent or empty."""
        text = (self.text(name) or "").strip().lower()
        if text and text not in _BOOLEANS:
            raise InvalidRequestError(f"{name} must be true or false, not {text[:40]!r}.", name)
        return _BOOLEANS.get(text)

    def upload(self) -> Upload:
        """Return the file, for a route that takes exactly one."""
        uploads = [value for _, value in self.entries if isinstance(value, Upload)]
        if len(uploads) != 1:
            raise InvalidRequestError(
                f"Send one file, not {len(uploads)}. With curl, that is -F file=@NAME.", "file"
            )
        return uploads[0]

    def others(self, known: Collection[str]) -> list[str]:
        """Return the names of the text fields that are not `known`."""
        names = (key for key, value in self.entries if isinstance(value, str) and key not in known)
        return list(dict.fromkeys(name[:100] for name in names))
