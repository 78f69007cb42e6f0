"""A daemon that implements the SpamAssassin spamd protocol, for spamc and mail servers."""
