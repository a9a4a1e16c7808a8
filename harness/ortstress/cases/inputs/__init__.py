"""Where a case's feeds come from: the user's samples, the catalogue, or the graph itself."""
