"""The loop: ask Claude, dispatch its calls, and keep a history that the API always accepts."""
