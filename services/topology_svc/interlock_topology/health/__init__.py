"""Which hosts and links are at fault, by the site's rules."""
