"""One module for each kind of step, behind the interface in `base`."""
