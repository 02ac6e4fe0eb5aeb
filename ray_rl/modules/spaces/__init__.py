"""Between an env's spaces and a network's arrays: observations in, and actions, masks and distributions out."""
