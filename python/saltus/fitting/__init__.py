"""What samplers and approximations share: starts, Adam, minibatches and progress."""
