"""What runs beside a GPU, under every back end."""
