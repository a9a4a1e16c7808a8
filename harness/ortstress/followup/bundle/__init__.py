"""The zip that carries a finding to a maintainer: writing one, and opening one safely."""
