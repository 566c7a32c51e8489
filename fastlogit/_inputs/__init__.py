"""From what users pass to checked storages, vectors and designs."""
