"""Finds who gains or loses which model or tool from one configuration to another, for `policy diff`."""
