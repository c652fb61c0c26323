"""The prices of models, from the configuration or else from a public price list."""
