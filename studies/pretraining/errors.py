class ParityError(ValueError):
    """Bad settings or input. A run that diverges is a result, and raises nothing."""
