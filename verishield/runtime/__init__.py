"""Controllers: what a shield is at run time. They take arrays and numbers, and know no model and no names."""
