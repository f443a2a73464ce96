"""Tables in and out, their checks, splits and the item-wise samples."""
