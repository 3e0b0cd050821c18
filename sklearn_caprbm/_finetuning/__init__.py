"""Fine-tuning: a stack of trained layers and a linear head, fitted to targets."""
