"""Turns an OpenAPI document or an MCP listing into tool descriptors. Start at `importer.import_tools`."""
