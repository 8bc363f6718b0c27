"""What a service sees beyond the speed of one run: loading, memory, cancellation and overheads."""
