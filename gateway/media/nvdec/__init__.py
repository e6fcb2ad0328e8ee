"""Decode and scale video on an NVIDIA GPU. Only workers load CUDA, and never the server."""
