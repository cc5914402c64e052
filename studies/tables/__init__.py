"""The measurements of each study, as tidy tables."""
