"""`SummaryWriter`: PyTorch's interface on top of `EventWriter`."""
