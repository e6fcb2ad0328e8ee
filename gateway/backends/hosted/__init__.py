"""The backend for hosted providers, reached through litellm."""
