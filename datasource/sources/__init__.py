"""One module for each kind of input, and the base that the library's sources share."""
