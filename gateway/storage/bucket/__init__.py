"""Store entries in an S3 bucket, which gateways with no disk in common may share."""
