"""Several daemons, of which one leads. Only this package knows etcd."""
