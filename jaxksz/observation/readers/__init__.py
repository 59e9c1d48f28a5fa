"""Tables of band powers and of noise, as users save them."""
