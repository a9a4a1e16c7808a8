"""What can be chosen: settings, the project file, providers and scenarios."""
