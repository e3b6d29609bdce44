"""Only C functions; see metric.pxd."""
