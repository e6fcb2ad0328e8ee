"""Transcription, built on chat: vLLM offers none for Omni."""
