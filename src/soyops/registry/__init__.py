"""Model versions in MLflow: registering, reviewing and loading them."""
