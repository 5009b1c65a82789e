"""The review store: photos that were captured in a field, and what people decided about them."""
