"""libdevice."""
