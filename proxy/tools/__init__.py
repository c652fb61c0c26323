"""What tools are called, and which one a request is for."""
