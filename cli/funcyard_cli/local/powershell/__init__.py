"""PowerShell's managed dependencies, for builds and for local runs."""
