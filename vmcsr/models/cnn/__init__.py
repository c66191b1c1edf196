"""A periodic convolutional network."""
