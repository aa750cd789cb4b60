"""`make bench`: each job beside its fastest peer, in one run."""
