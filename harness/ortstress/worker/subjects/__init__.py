"""What is tested. Each subject can open an instance, call it and compare the result."""
