"""Which of a PDF's pages cannot be read from their text."""

from gateway.config.media import DocumentSettings
from gateway.media.document.analyse import analyse_document
from gateway.media.files import hash_file
from tests.support.documents import tiff
from tests.support.pdf_parts import PROSE, Pdf, lines, picture


def test_a_scan_needs_its_image_and_a_drawing_or_a_page_of_text_does_not(tmp_path):
    stamp, drawing = lines("EXH-000214", at=(480, 30)), b"0 0 500 700 re f\n"
    pages = picture(), picture() + stamp, drawing + stamp, picture() + lines(*PROSE * 3)
    document = Pdf()
    for content in pages:
        document.page(content)
    document.attach({"fax.tiff": tiff(1)})
    (tmp_path / "in").write_bytes(bytes(document))
    source = hash_file(tmp_path / "in")
    info = analyse_document(source, None, DocumentSettings(), 10**8, tmp_path / "out")
    assert [page.needs_image for page in info.pages] == [True, True, False, False, True]
