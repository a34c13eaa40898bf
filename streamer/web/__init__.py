"""HTTP endpoints, the status page and HTML reports."""
