"""`detect`: a resumable job from files to results."""
