"""The `ncf-tf` command: options -> API calls -> printing. Heavy imports wait until a command runs."""
