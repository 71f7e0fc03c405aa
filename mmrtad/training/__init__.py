"""What `fit`, `compare` and `levels` do: the plan, the run folder and the summary."""
