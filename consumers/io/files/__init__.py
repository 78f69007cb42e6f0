"""File sources: files, directories, mailboxes and standard input as one stream of records."""
