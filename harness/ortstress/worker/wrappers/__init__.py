"""Testing the code that users wrap around their sessions."""
