"""Build and remove the lab's network."""
