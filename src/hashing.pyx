# Hashes of a table's cells.
