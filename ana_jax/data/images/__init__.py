"""Decodes image files, and converts pixels between layouts, value ranges and sizes."""
