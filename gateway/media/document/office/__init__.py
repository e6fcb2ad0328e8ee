"""Convert office files, RTF and EPUB to text, with placeholders for their pictures.

anydoc converts text documents and slides. It skips comments, headers and slide boundaries, among
other things, so each format's module first rewrites those as plain paragraphs. It also skips hidden
sheets and refuses large ones, so spreadsheets are read here, a row at a time.
"""
