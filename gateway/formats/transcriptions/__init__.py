"""OpenAI's audio transcriptions."""
