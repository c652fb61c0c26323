"""What a model costs: as the configuration says, else by a public price list."""
