"""From bytes to raw records, and from plain data to JSON. It knows no model and no schema."""
