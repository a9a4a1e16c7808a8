"""The nightly matrix: running its cells, and the findings that are no news."""
