"""Tables that can sum a function over their rows, wherever those rows are kept."""
