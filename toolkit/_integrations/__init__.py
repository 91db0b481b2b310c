"""Plugins for other libraries. They import the core and fill the registries in `toolkit._extensions`."""
