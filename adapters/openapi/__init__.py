"""From an OpenAPI document to tool descriptors. `importer.import_tools` is the way in."""
