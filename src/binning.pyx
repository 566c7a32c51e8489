# Cuts of the highest likelihood.
