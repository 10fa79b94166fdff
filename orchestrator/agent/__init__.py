"""`rechain agent`: tell the daemon what one member is doing. It only reads, and the chain works without it."""
