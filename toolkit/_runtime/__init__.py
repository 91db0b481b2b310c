"""How sync and async entry points start work and wait for it."""
