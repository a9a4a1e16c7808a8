"""The detectors, and the budget that cases and detectors share."""
