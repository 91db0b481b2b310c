"""Stores of text by call id. They are independent of dispatch."""
