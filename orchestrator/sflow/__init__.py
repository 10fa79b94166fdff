"""sFlow version 5: header samples from the switches, which signatures are found in."""
