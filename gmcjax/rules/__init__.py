"""Rules between the columns of a table: how they are stated, found and kept."""
