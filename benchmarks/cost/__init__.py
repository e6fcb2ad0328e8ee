"""What the gateway costs in CPU, memory and time, beside its peers."""
