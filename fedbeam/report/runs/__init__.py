"""What the reports of runs say. They read nothing but run folders."""
