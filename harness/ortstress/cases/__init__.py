"""From a target to a prepared case with its inputs."""
