"""What every trained model offers, and its file."""
