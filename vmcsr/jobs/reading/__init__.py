"""Reading a job file and the files that it names, as people write them."""
