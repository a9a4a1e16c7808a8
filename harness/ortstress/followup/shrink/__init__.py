"""Making a finding smaller while it still fails in the same way."""
