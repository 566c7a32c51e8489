"""Penalties: functions of the coefficients. They never see X or the loss."""
