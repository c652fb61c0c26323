"""What a sidecar stores besides its audit log. Each interface has an `embedded` and a `fleet` store."""
