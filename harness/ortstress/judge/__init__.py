"""The only source of a verdict. Pure: no ORT, no clock, no files."""
