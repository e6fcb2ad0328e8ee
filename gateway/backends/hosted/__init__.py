"""Any provider that litellm reaches."""
