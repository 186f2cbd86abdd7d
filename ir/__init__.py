"""Programs as plain data: their classes, text and file forms, and passes between them."""
