"""The pure core: what to install and when to change it. Nothing here does I/O or reads a clock."""
