"""What a sidecar stores besides its audit log."""
