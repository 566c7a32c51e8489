# FTRL-Proximal (McMahan and others, 2013).
