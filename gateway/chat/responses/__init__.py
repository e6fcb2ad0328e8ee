"""The Responses API's request, as a chat request."""
