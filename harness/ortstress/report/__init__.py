"""Many stored results as one report: gathered, compared with what is known, then written."""
