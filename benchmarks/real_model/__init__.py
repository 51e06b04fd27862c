"""Ten small jobs for a real model, each judged from outside its run."""
