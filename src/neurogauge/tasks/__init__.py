"""What a right answer is. Each kind of model has one file, and no other code reads outputs."""
