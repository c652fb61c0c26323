"""A real authorization server, the services that trust it, and the user who signs in to it."""
