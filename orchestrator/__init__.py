"""The daemon: everything that touches a file, a socket or a clock."""
