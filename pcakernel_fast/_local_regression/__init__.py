"""The fitted local smoother, with its uncertainty and calibration."""
