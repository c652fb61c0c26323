"""The pages under `/oauth`, on which a user connects an account."""
