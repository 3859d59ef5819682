"""Looking after a store: listing, checking, mending, copying, and removing videos."""
