"""Following one episode of a real environment: from what it shows to a controller's nodes, and back to its actions."""
