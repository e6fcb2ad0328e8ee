"""Read paged documents as images and text, and text files as UTF-8."""
