"""Long replies in the shapes that are hardest to render as they grow. A token is 4 characters."""

CHARS_A_TOKEN = 4


def _repeated(piece, head="", tail=""):
    def write(tokens):
        pieces, length = [head], 0
        while length < CHARS_A_TOKEN * tokens:
            pieces.append(piece.format(n=len(pieces)))
            length += len(pieces[-1])
        return "".join(pieces) + tail

    return write


SHAPES = {
    "report": _repeated(
        "## Section {n}\n\nThe **boats** left at 0:02, and the catch was `{n}` tonnes. "
        "Most of it was landed before noon, and sold on the quay.\n\n- One\n- Two\n\n"
        "| Port | Tonnes |\n| --- | ---: |\n| Oban | {n} |\n\n```python\nprint({n})\n```\n\n"
    ),
    "table": _repeated("| {n} | Oban | 0:02 | **12** tonnes |\n", "| A | B | C | D |\n|-|-|-|-|\n"),
    "list": _repeated("{n}. At 0:02 a boat lands *twelve* tonnes.\n"),
    "code": _repeated("total += landed(port={n}, tonnes=12)\n", "```python\n", "```\n"),
    "paragraph": _repeated("Boat {n} landed its catch before noon, and sold it on the quay. "),
}
