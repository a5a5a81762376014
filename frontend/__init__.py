"""From source text and archives to typed IR, and back."""
