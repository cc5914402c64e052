"""The sources of the notebooks, which studies/run executes."""
