"""Whether a candidate version is no worse than the active one."""
