"""The hunt on the code that users wrap around their sessions."""
