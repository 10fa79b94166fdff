"""OpenFlow 1.3 through os-ken. Only this package knows the wire format."""

# os-ken's modules import each other in a circle that works only from this end.
import os_ken.base.app_manager  # noqa: F401
