"""From the lake to a trained model and a scored submission."""
