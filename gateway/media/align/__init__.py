"""Find when each word of a transcript is spoken. It needs the extra `align`."""
