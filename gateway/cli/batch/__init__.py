"""`batch`: ask a running gateway one question about every file in a folder."""
