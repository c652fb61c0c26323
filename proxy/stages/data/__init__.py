"""What the stages do about sensitive values, planted instructions and taint."""
