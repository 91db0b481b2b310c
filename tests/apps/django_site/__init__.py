"""A Django site with several tenants, on PostgreSQL. It runs in a server's process, never in the tests' own."""
