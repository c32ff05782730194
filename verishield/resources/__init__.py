"""What a run takes from the machine: limits on time, size and memory, reports of progress, and atomic files."""
