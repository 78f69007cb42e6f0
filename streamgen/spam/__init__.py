"""`SpamFilter`: naive Bayes features of hashed tokens, calibrated by online logistic regression."""
