from ..servers import bucket, s3_endpoint, web

__all__ = ["bucket", "s3_endpoint", "web"]
