"""The built-in CPU model: SmolVLM2 for text and images, and Whisper for speech."""
