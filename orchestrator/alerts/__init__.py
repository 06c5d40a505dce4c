"""Alert text and delivery."""
