"""The JSON API, its tokens, and metrics. Only its URLs load django-ninja; commands never do."""
