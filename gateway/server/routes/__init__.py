"""The routes: inference in each wire format, stored files and responses, models and status."""
