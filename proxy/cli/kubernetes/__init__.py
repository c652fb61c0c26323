"""`sidegate inject`, which adds the sidecar to Kubernetes manifests."""
