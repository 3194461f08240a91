"""The searches for rules that every observed row keeps, and chance would not."""
