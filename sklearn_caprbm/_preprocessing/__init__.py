"""From the user's rows and columns to the model's inputs, and back."""
