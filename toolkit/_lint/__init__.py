"""Finds what makes Claude pick the wrong tool, or lets it do too much."""
