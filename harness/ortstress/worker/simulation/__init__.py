"""Running a session on the simulated device: teaching it the session's buffers, and naming its steps."""
