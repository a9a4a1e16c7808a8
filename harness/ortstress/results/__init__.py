"""What a run found: the records, their stored form, and their wording."""
