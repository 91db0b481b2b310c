"""Small real applications whose services do not import toolkit."""
