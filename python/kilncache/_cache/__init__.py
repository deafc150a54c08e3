"""`Cache`, `Store`, requests and futures: the library's calls, for Python."""
