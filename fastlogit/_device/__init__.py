"""X as an array of another library, which stays on its own device and is reached through the array API."""
