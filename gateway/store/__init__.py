"""What clients keep here: uploads and responses, on disk, each under its owner's key."""
