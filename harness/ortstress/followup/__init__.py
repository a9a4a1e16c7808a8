"""What comes after a finding: its bundle, replay, shrinking, workarounds and bisecting."""
